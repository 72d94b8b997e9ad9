"""Which columns a job uses, and how a site's own file spells them."""

from typing import Literal, Self

from pydantic import model_validator

from esnfed_core.settings import Settings


class Hints(Settings):
    """What a file cannot always say for itself. Each is needed only when reading asks for it."""

    day_first: bool | None = None  # 01/02/2024 is the 1st of February
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    wide: bool | None = None  # one column per entity, which holds that entity's target


class DataSettings(Hints):
    """The job's [data] table."""

    time: str | None = None
    entity: str | None = None
    inputs: tuple[str, ...] = ()
    target: str
    held_out: str | None = None  # a column that is true or non-zero on the rows to hold out

    @property
    def names(self) -> tuple[str, ...]:
        """Every column that the job uses, once each."""
        names = (self.entity, self.time, *self.inputs, self.target, self.held_out)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @model_validator(mode="after")
    def _give_each_column_one_role(self) -> Self:
        target = () if self.target in self.inputs else (self.target,)
        seen: set[str] = set()
        for name in (self.entity, self.time, *self.inputs, *target, self.held_out):
            if name in seen:
                raise ValueError(f"column {name!r} is named twice. Only the target may also be an input.")
            if name is not None:
                seen.add(name)
        return self


class FileSettings(Hints):
    """What a site sets for its own file. Its hints override the job's."""

    columns: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it); the job's name -> the file's name
