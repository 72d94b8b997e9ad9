"""Tables of settings that people type: jobs, policies and kits."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from esnfed_core.errors import EsnfedError

MAX_SETTINGS_BYTES = 1 << 20
MAX_KEY_PARTS, MAX_NESTED_KEYS = 8, 10_000
# A key such as a.b.c, wherever one may start. The parser's memory grows with the square of its parts.
_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DOTTED_KEY = re.compile(rf"(?<![^\n\[{{,]){_PART}(?:\.{_PART}){{2,}}+")


class Settings(BaseModel):
    """An immutable table in which an unknown key is an error that suggests the nearest name."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, Mapping) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r:.80}. {nearest_advice(str(key), known)}")
        return table

    @classmethod
    def parse(cls, table: Mapping[str, Any], origin: str) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise EsnfedError(f"{origin}: {_first_problem(error)}") from None

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.parse(read_toml(Path(path)), str(path))


class SettingsFile(Settings):
    """A whole file of settings, which says what format it is in."""

    version: int = 1

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer_formats(cls, table: Any) -> Any:
        known = range(1, cls.model_fields["version"].default + 1)
        if isinstance(table, Mapping) and table.get("version", 1) not in known:
            raise ValueError(f"this is in format {table['version']!r}. Upgrade esnfed-flower to read it.")
        return table


def nearest_advice(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SETTINGS_BYTES + 1)
        if len(content) > MAX_SETTINGS_BYTES:
            raise EsnfedError(f"{path} is over 1 MB, too large for a settings file. Is it the data file?")
        text = content.decode("utf-8-sig")
        _check_nesting(text, path)
        return tomllib.loads(text)
    except EsnfedError:
        raise
    except OSError as error:
        raise EsnfedError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except RecursionError:
        raise EsnfedError(
            f"{path} nests lists or tables too deeply. No setting needs over three levels."
        ) from None
    except ValueError as error:
        raise EsnfedError(f"{path} is not valid TOML in UTF-8: {error}. Is it the right file?") from None


def _check_nesting(text: str, path: Path) -> None:
    for count, key in enumerate(_DOTTED_KEY.finditer(text), 1):
        if count > MAX_NESTED_KEYS or len(re.findall(_PART, key[0])) > MAX_KEY_PARTS:
            line = text.count("\n", 0, key.start()) + 1
            raise EsnfedError(
                f"{path}, line {line}: keys nest past the limit of {MAX_KEY_PARTS} levels, or of "
                f"{MAX_NESTED_KEYS:,} keys of three. No setting needs over three levels."
            )


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    # Pydantic also lists list positions and the branches of unions, which mean nothing in a TOML file.
    keys = [key for key in problem["loc"] if isinstance(key, str) and key.isidentifier()]
    place = ".".join(key for key in keys if key not in ("str", "int", "float", "bool"))
    if problem["type"] == "missing":
        return f"{place} is missing. Add it."
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
        return f"{place}: {reason}" if place else reason
    rule = problem["msg"].removeprefix("Input ").replace("a valid tuple", "a list, in square brackets")
    return f"{place} {rule[0].lower()}{rule[1:]}, but is {problem['input']!r:.80}."
