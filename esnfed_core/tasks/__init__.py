"""Tasks: what a job's [task] table can ask for. Each is one file, and is listed here."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from esnfed_core.settings import nearest_advice
from esnfed_core.tasks.base import Task
from esnfed_core.tasks.classify import Classify
from esnfed_core.tasks.forecast import Forecast
from esnfed_core.tasks.hazard import Hazard
from esnfed_core.tasks.regress import Regress

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "regress": Regress,
    "forecast": Forecast,
    "hazard": Hazard,
}


def task_from(table: Any) -> Any:
    """The kind decides which other keys the table may hold. Another kind's may stand at its default."""
    if not isinstance(table, Mapping):
        return table
    kind = table.get("kind")
    if not isinstance(kind, str) or kind not in TASKS:
        problem = "is missing" if kind is None else f"cannot be {kind!r:.80}"
        raise ValueError(f"kind {problem}. {nearest_advice(str(kind), list(TASKS))}")
    own = dict(table)
    for name, other in TASKS.items():
        for key in (own.keys() & other.model_fields.keys()) - TASKS[kind].model_fields.keys():
            value = own.pop(key)
            if (tuple(value) if isinstance(value, list) else value) != other.model_fields[key].default:
                raise ValueError(f"{key} is for {name} jobs, but kind is {kind!r}. Remove it.")
    return TASKS[kind].model_validate(own)


AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(task_from)]

__all__ = ["TASKS", "AnyTask", "Task", "task_from"]
