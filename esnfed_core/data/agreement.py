"""Keys that a job leaves to the data, such as a season. The hub fills them in, and queries carry them."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError, Refusal

Agreed: TypeAlias = Mapping[str, Mapping[str, Any]]  # by table and key
AnyStudy = TypeVar("AnyStudy", bound=Study)


def agreeing(study: AnyStudy, agreed: Agreed) -> AnyStudy:
    """What the job itself says always stands, so that an approval covers whatever is agreed."""
    keys, tables = _open_keys(study), {}
    for table, values in agreed.items():
        if not values.keys() <= set(keys.get(table, ())):
            raise Refusal("the hub filled in a key that is not its to fill in")
        if unset := {key: value for key, value in values.items() if _value(study, table, key) is None}:
            settings = getattr(study, table)
            try:
                tables[table] = settings.parse(settings.model_dump() | unset, f"The agreed [{table}]")
            except EsnfedError as error:
                raise Refusal(str(error)) from None
    return study.model_copy(update=tables) if tables else study


def agreed_in(study: Study) -> Agreed:
    """A model's, for a run that goes on from it or scores it."""
    return {
        table: {key: value for key in keys if (value := _value(study, table, key)) is not None}
        for table, keys in _open_keys(study).items()
    }


def _open_keys(study: Study) -> dict[str, tuple[str, ...]]:
    return {"data": ("period",), "task": study.task.open_keys}


def _value(study: Study, table: str, key: str) -> Any:
    return getattr(getattr(study, table), key)
