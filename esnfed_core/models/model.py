"""A trained model, and its file: all that prediction needs."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from esnfed_core import stored
from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file, write_atomically
from esnfed_core.models.adjusting import shifted
from esnfed_core.models.readouts import Link, Member, Readouts
from esnfed_core.models.scoring import Scorer, dataset_to_score, predict
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.tables import Source
from esnfed_core.tables.settings import FileSettings
from esnfed_core.tasks.periods import name_of

MODEL_FILE = "model.safetensors"
# In version 1 every member and baseline has a reservoir.
FORMAT_VERSION = 2


class Model(Readouts):
    def predict(
        self,
        source: Source,
        *,
        file: FileSettings | None = None,
        link: Link | None = None,
        reasons: int = 0,
        latest: bool = False,
    ) -> pl.DataFrame:
        """Score a file or data frame: what `esnfed predict` writes. `latest` keeps the last period's rows."""
        return predict(self, source, file, link, reasons, latest)

    def shifted_to(self, rate: float, source: Source, *, file: FileSettings | None = None) -> Self:
        """The model whose mean PD over these rows is `rate`, and which ranks them as this one does."""
        return shifted(self, dataset_to_score(self, source, file), rate)

    def scorer(self, state: str | Path | None = None) -> Scorer:
        """Something that scores rows as they arrive, going on from a saved state if one is given."""
        return Scorer(self, state)

    def describe(self) -> dict[str, Any]:
        task = self.task.model_dump(mode="json", exclude_defaults=True)
        periods = {
            key: name_of(self.about[key], self.data.period)
            for key in ("held_out_from", "seen_until")
            if self.about.get(key) is not None
        }
        return {
            "format": FORMAT_VERSION,
            "nodes": [sum(each.size for each in member.features.reservoirs) for member in self.members],
            "warm_up_rows": self.warm_up,
            "data": self.data.model_dump(mode="json", exclude_none=True),
            "task": task | self.task.model_dump(mode="json", include={"classes"}),
            "training": dict(self.about) | periods,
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
        arrays |= stored.nested("attachment", self.attachments) | stored.nested("profile", self.profile)
        for group, members in (("member", self.members), ("baseline", self.baselines.values())):
            for number, member in enumerate(members):
                arrays |= stored.nested(f"{group}{number}", member.to_arrays())
        return stored.pack("model", FORMAT_VERSION, header, arrays)

    @classmethod
    def from_bytes(cls, content: bytes, origin: str = "The model") -> Self:
        header, arrays = stored.unpack(content, "model", FORMAT_VERSION, origin)

        def member(name: str) -> Member:
            return Member.from_arrays(stored.within(name, arrays), scaling, study.task)

        try:
            study = Study.parse({table: header[table] for table in ("data", "task")}, origin)
            scaling = Scaling.from_arrays(stored.within("scaling", arrays))
            study.check_fits(scaling)
            return cls(
                study.data,
                study.task,
                members=tuple(member(f"member{number}") for number in range(header["members"])),
                baselines={name: member(f"baseline{at}") for at, name in enumerate(header["baselines"])},
                levels=tuple(header["levels"]),
                interval=None if header["interval"] is None else np.array(header["interval"]),
                warm_up=header["warm_up"],
                needs_link=header["needs_link"],
                about=header["about"],
                attachments=stored.within("attachment", arrays),
                profile=stored.within("profile", arrays),
            )
        except (KeyError, TypeError, IndexError):
            raise EsnfedError(f"{origin} lacks a part that every model has. Train it again.") from None


def load_model(path: str | Path) -> Model:
    """Open a model file, or the one in a run's folder."""
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    return Model.from_bytes(read_file(path), str(path))
