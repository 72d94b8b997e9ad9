"""A trained model, and its file: all that prediction needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file, write_atomically
from esnfed_core.learning.examples import input_names
from esnfed_core.learning.scaling import Scaling
from esnfed_core.learning.task import TaskSettings
from esnfed_core.reservoir import Reservoir
from esnfed_core.tables import Source
from esnfed_core.tables.settings import DataSettings, FileSettings

if TYPE_CHECKING:
    from esnfed_core.models.scoring import Scorer

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 1

# Turns a readout's scores into class probabilities, for a model whose last step lies outside its file.
Link = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Member:
    """One reservoir with its readout. Only an ensemble has several."""

    reservoir: Reservoir
    weights: Floats
    calibration: Floats | None = None  # see calibration.probabilities
    share: float = 1.0

    def to_arrays(self) -> Arrays:
        arrays = {"weights": self.weights, "share": np.array([self.share])}
        if self.calibration is not None:
            arrays["calibration"] = self.calibration
        return arrays | stored.nested("reservoir", self.reservoir.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        reservoir = Reservoir.from_arrays(stored.within("reservoir", arrays))
        return cls(reservoir, arrays["weights"], arrays.get("calibration"), float(arrays["share"][0]))


@dataclass(frozen=True)
class Model:
    data: DataSettings
    task: TaskSettings
    scaling: Scaling
    members: tuple[Member, ...]
    baselines: Mapping[str, Member] = field(default_factory=dict)  # the obvious alternatives, for reports
    levels: tuple[float, ...] = ()  # ascending quantile levels, one per column of the weights
    interval: Floats | None = None  # a forecast's lower and upper error, in units of its error scale
    warm_up: int = 0  # rows that a history needs before the readout can be trusted
    needs_link: bool = False
    about: Mapping[str, Any] = field(default_factory=dict)  # how it was trained, as JSON values
    attachments: Arrays = field(default_factory=dict)  # a strategy's own arrays

    def __post_init__(self) -> None:
        n_outputs = len(self.levels) or self.task.n_targets
        own = [(member, None if self.needs_link else n_outputs) for member in self.members]
        for member, width in own + [(member, self.task.n_targets) for member in self.baselines.values()]:
            n_features = self.task.n_features(member.reservoir.n_features)
            shape = (n_features, width or member.weights.shape[-1])
            if member.weights.shape != shape or member.reservoir.n_inputs != len(self.scaling.center):
                raise EsnfedError("The model's readout does not fit its reservoir. Train it again.")
            if not np.isfinite(member.weights).all():
                raise EsnfedError("Training gave weights that are not finite. Raise the strategy's penalty.")

    def check_link(self, link: Link | None) -> None:
        if self.needs_link and link is None:
            raise EsnfedError("This model scores through a language model. Use the command, or pass `link`.")

    def predict(
        self, source: Source, *, file: FileSettings | None = None, link: Link | None = None
    ) -> pl.DataFrame:
        """Score a file or data frame: what `esnfed predict` writes."""
        from esnfed_core.models.scoring import predict

        return predict(self, source, file, link)

    def scorer(self, state: str | Path | None = None) -> "Scorer":
        """Something that scores rows as they arrive, going on from a saved state if one is given."""
        from esnfed_core.models.scoring import Scorer

        return Scorer(self, state)

    def describe(self) -> dict[str, Any]:
        task = self.task.model_dump(mode="json", exclude_defaults=True)
        return {
            "format": FORMAT_VERSION,
            "nodes": [member.reservoir.size for member in self.members],
            "warm_up_rows": self.warm_up,
            "data": self.data.model_dump(mode="json", exclude_none=True),
            "task": task | ({"classes": list(self.task.classes)} if self.task.labels else {}),
            "training": dict(self.about),
        }

    def save(self, path: str | Path) -> None:
        write_atomically({Path(path): self.to_bytes()})

    def to_bytes(self) -> bytes:
        header = {
            "data": self.data.model_dump(mode="json"),
            "task": self.task.model_dump(mode="json"),
            "members": len(self.members),
            "baselines": list(self.baselines),
            "levels": self.levels,
            "interval": None if self.interval is None else self.interval.tolist(),
            "warm_up": self.warm_up,
            "needs_link": self.needs_link,
            "about": self.about,
        }
        arrays = stored.nested("scaling", self.scaling.to_arrays())
        arrays |= stored.nested("attachment", self.attachments)
        for group, members in (("member", self.members), ("baseline", self.baselines.values())):
            for number, member in enumerate(members):
                arrays |= stored.nested(f"{group}{number}", member.to_arrays())
        return stored.pack("model", FORMAT_VERSION, header, arrays)

    @classmethod
    def from_bytes(cls, content: bytes, origin: str = "The model") -> Self:
        header, arrays = stored.unpack(content, "model", FORMAT_VERSION, origin)

        def member(name: str) -> Member:
            return Member.from_arrays(stored.within(name, arrays))

        try:
            data, task = (
                DataSettings.parse(header["data"], origin),
                TaskSettings.parse(header["task"], origin),
            )
            return cls(
                data,
                task,
                Scaling.from_arrays(stored.within("scaling", arrays), len(input_names(data, task))),
                members=tuple(member(f"member{number}") for number in range(header["members"])),
                baselines={name: member(f"baseline{at}") for at, name in enumerate(header["baselines"])},
                levels=tuple(header["levels"]),
                interval=None if header["interval"] is None else np.array(header["interval"]),
                warm_up=header["warm_up"],
                needs_link=header["needs_link"],
                about=header["about"],
                attachments=stored.within("attachment", arrays),
            )
        except (KeyError, TypeError, IndexError):
            raise EsnfedError(f"{origin} lacks a part that every model has. Train it again.") from None


def load_model(path: str | Path) -> Model:
    """Open a model file, or the one in a run's folder."""
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    return Model.from_bytes(read_file(path), str(path))
