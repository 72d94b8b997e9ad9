"""Which columns a job uses, and how a site's own file spells them."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from operator import not_
from typing import Any, Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

from esnfed_core.settings import Settings, nearest_advice

MAX_COLUMNS = 1_000  # inputs and categories
MAX_LEVELS = 2_000  # of all categories together
MAX_BREADTH = 2_500  # levels, and each input twice for its gaps: past this, a Gram may not fit in a message
MAX_CODES = 100  # for "no value", in one column
MAX_NAME_LENGTH = 500

_A_TIME = datetime(2024, 6, 30, tzinfo=UTC)

Period: TypeAlias = Literal["day", "week", "month", "quarter", "year"]
Level: TypeAlias = int | float | str


def fold(name: str) -> str:
    """A name without its case or stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class Hints(Settings):
    """What a file cannot always say for itself. Each is needed only when reading asks for it."""

    day_first: bool | None = None  # 01/02/2024 is the 1st of February
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    wide: bool | None = None  # one column per entity, which holds that entity's target
    # Unset keys are not dumped, because a model is known by a hash of its settings.
    time_format: str | None = Field(default=None, max_length=64, exclude_if=not_)  # in strptime's codes
    drop_duplicates: bool | None = Field(default=None, exclude_if=lambda value: value is None)

    @field_validator("time_format")
    @classmethod
    def _require_a_format_with_a_year(cls, form: str | None) -> str | None:
        with suppress(ValueError, re.error):
            if form is None or datetime.strptime(_A_TIME.strftime(form), form).year == _A_TIME.year:
                return form
        raise ValueError(f'{form!r} is not a date with a year, in the codes of strptime. Try "%d%m%y".')


class DataSettings(Hints):
    """The job's [data] table."""

    time: str | None = None
    entity: str | None = None
    inputs: tuple[str, ...] = ()
    categories: dict[str, tuple[Level, ...]] = Field(default={}, exclude_if=not_)  # column -> its levels
    missing: dict[str, tuple[Level, ...]] = Field(default={}, exclude_if=not_)  # column -> codes for no value
    period: Period | None = Field(default=None, exclude_if=not_)
    target: str
    held_out: str | None = None  # a column that is true or non-zero on the rows to hold out

    def __hash__(self) -> int:
        return hash(self.names)

    @property
    def columns(self) -> tuple[str, ...]:
        """What a model is told, in the order of `Panel.inputs`: the numbers, and then the categories."""
        return (*self.inputs, *self.categories)

    @property
    def names(self) -> tuple[str, ...]:
        """Every column that the job uses, once each."""
        names = (self.entity, self.time, *self.columns, self.target, self.held_out)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @field_validator("categories", "missing", mode="before")
    @classmethod
    def _take_lists_by_column(cls, table: Any) -> Any:
        if not isinstance(table, dict) or not all(isinstance(each, list | tuple) for each in table.values()):
            raise ValueError('give each column a list, as in { sector = ["energy", "retail"], age = [-1] }.')
        # Sorted, so that the order in which a job's keys are typed or stored changes nothing.
        return {
            name: [str(value).lower() if isinstance(value, bool) else value for value in values]
            for name, values in sorted(table.items(), key=lambda item: str(item[0]))
        }

    @model_validator(mode="after")
    def _keep_within_limits(self) -> Self:
        n_levels = sum(map(len, self.categories.values()))
        for count, most, things in (
            (len(self.columns), MAX_COLUMNS, "inputs and categories"),
            (n_levels, MAX_LEVELS, "levels of categories"),
            (2 * len(self.inputs) + n_levels, MAX_BREADTH, "levels and inputs, counting each input twice,"),
            (max(map(len, self.missing.values()), default=0), MAX_CODES, "missing codes for one column"),
            (max(map(len, self.names)), MAX_NAME_LENGTH, "characters in a column's name"),
        ):
            if count > most:
                raise ValueError(f"{count:,} {things} are over the limit of {most:,}. Use fewer.")
        return self

    @model_validator(mode="after")
    def _give_each_column_one_role(self) -> Self:
        target = () if self.target in self.inputs else (self.target,)
        seen: set[str] = set()
        for name in (self.entity, self.time, *self.columns, *target, self.held_out):
            if name in seen:
                raise ValueError(f"column {name!r} is named twice. Only the target may also be an input.")
            if name is not None:
                seen.add(name)
        valued = list(dict.fromkeys((*self.columns, self.target)))
        for name in self.missing.keys() - valued:
            advice = nearest_advice(name, valued[:20])
            raise ValueError(f"missing names {name!r}, which is no input, category or target. {advice}")
        return self

    @model_validator(mode="after")
    def _keep_levels_apart(self) -> Self:
        for name, levels in self.categories.items():
            spellings = Counter(fold(str(level)) for level in (*levels, *self.missing.get(name, ())))
            if not levels or "" in map(fold, map(str, levels)):
                raise ValueError(f"category {name!r} needs levels, and none may be blank. List its values.")
            level, count = spellings.most_common(1)[0]
            if count > 1:
                raise ValueError(
                    f"category {name!r} has {level!r} twice among its levels and missing codes, "
                    "which match whatever their case. Keep one."
                )
        return self


class FileSettings(Hints):
    """What a site sets for its own file. Its hints override the job's."""

    columns: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it); the job's name -> the file's name
