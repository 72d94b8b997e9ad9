"""What to learn from a table, and how to check it: the job's [task] and [validation] tables."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictInt, model_validator

from esnfed_core.settings import Settings

MAX_CLASSES = 1000
Label = StrictInt | str

_KEYS_OF_ONE_KIND = {
    "classes": "classify",
    "pool": "classify",
    "horizon": "forecast",
    "predict": "forecast",
    "coverage": "forecast",
}


class TaskSettings(Settings):
    kind: Literal["classify", "regress", "forecast"]
    classes: Annotated[tuple[Label, ...], Field(min_length=2, max_length=MAX_CLASSES)] = (0, 1)
    pool: Literal["last", "mean", "both"] = "both"
    horizon: Annotated[int, Field(ge=1, le=100_000)] = 1
    predict: Literal["level", "change", "volatility"] = "level"
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9
    washout: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _refuse_settings_without_effect(self) -> Self:
        for key, kind in _KEYS_OF_ONE_KIND.items():
            if self.kind != kind and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is for {kind} jobs, but kind is {self.kind!r}. Remove it.")
        if self.kind == "classify" and self.washout:
            raise ValueError("washout is not for classify jobs, which read whole histories. Remove it.")
        if len({str(label).strip().lower() for label in self.classes}) < len(self.classes):
            raise ValueError(f"classes must all differ, but are {list(self.classes)}.")
        return self

    @property
    def labels(self) -> tuple[int | str, ...] | None:
        return self.classes if self.kind == "classify" else None

    @property
    def n_targets(self) -> int:
        return len(self.classes) if self.kind == "classify" else 1

    def n_features(self, per_row: int) -> int:
        """The width of a readout's input, given that of z = [1; u; x]."""
        return 2 * per_row - 1 if self.kind == "classify" and self.pool == "both" else per_row


class ValidationSettings(Settings):
    folds: Annotated[int, Field(ge=1, le=20)] = 4
    holdout: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    refit: bool | None = None
