"""What a trained model holds, and the one path from a data set to its answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np

from esnfed_core.arrays import Arrays, Flags, Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError
from esnfed_core.features import feature_map_from
from esnfed_core.features.base import FeatureMap
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.failure import failure
from esnfed_core.scores.metric import Scores, Shapes, Tallies
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks import Task

# Turns a readout's scores into class probabilities, for a model whose last step lies outside its file.
Link = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Member:
    """One feature map with its readout. Only an ensemble has several."""

    features: FeatureMap
    weights: Floats
    calibration: Floats | None = None  # see calibration.probabilities
    share: float = 1.0

    def to_arrays(self) -> Arrays:
        arrays = {"weights": self.weights, "share": np.array([self.share])}
        if self.calibration is not None:
            arrays["calibration"] = self.calibration
        return arrays | self.features.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays, scaling: Scaling, task: Task) -> Self:
        features = feature_map_from(scaling, task.pooling, arrays)
        return cls(features, arrays["weights"], arrays.get("calibration"), float(arrays["share"][0]))


@dataclass(frozen=True)
class Readouts:
    data: DataSettings
    task: Task
    members: tuple[Member, ...]
    baselines: Mapping[str, Member] = field(default_factory=dict)  # the obvious alternatives, for reports
    levels: tuple[float, ...] = ()  # ascending quantile levels, one per column of the weights
    interval: Floats | None = None  # a forecast's lower and upper error, in units of its error scale
    warm_up: int = 0  # rows that a history needs before the readout can be trusted
    needs_link: bool = False
    about: Mapping[str, Any] = field(default_factory=dict)  # how it was trained, as JSON values
    attachments: Arrays = field(default_factory=dict)  # a strategy's own arrays
    profile: Arrays = field(default_factory=dict)  # of the training examples: see stability.py

    def __post_init__(self) -> None:
        n_outputs = len(self.levels) or self.task.n_targets
        own = [(member, None if self.needs_link else n_outputs) for member in self.members]
        for member, width in own + [(member, self.task.n_targets) for member in self.baselines.values()]:
            if member.weights.shape != (member.features.n_features, width or member.weights.shape[-1]):
                raise EsnfedError("The model's readout does not fit its reservoir. Train it again.")
            if not np.isfinite(member.weights).all():
                raise EsnfedError("Training gave weights that are not finite. Raise the strategy's penalty.")

    @property
    def scaling(self) -> Scaling:
        """Members and baselines share one."""
        return self.members[0].features.scaling

    @cached_property
    def study(self) -> Study:
        """For new data, in which only the rows that warm the model up go unscored."""
        data = self.data.model_copy(update={"held_out": None})
        return Study(data=data, task=self.task.for_new_data(self.warm_up))

    def split_of(self, dataset: Dataset) -> Dataset:
        """A data set that it was trained on, with the parts by which it was judged."""
        first = self.about.get("held_out_from")
        return dataset if first is None else dataset.split_at(first)

    def check_link(self, link: Link | None) -> None:
        if self.needs_link and link is None:
            raise EsnfedError("This model scores through a language model. Use the command, or pass `link`.")

    def answers(self, dataset: Dataset, chosen: Flags | None = None, link: Link | None = None) -> Floats:
        return self.blend(self.members, _scores(dataset, self.members, chosen), link)

    def blend(self, members: Sequence[Member], scores: Sequence[Floats], link: Link | None = None) -> Floats:
        answers = (
            each.share * (link(score) if link else self.task.answer(score, each.calibration, self.scaling))
            for each, score in zip(members, scores, strict=True)
        )
        return np.asarray(sum(answers))

    def contenders(self, dataset: Dataset, chosen: Flags, link: Link | None = None) -> list[Floats]:
        """Its own answers, and then each baseline's."""
        baselines, n_own = list(self.baselines.values()), len(self.members)
        scores = _scores(dataset, [*self.members, *baselines], chosen)
        others = (self.blend([each], [own]) for each, own in zip(baselines, scores[n_own:], strict=True))
        return [self.blend(self.members, scores[:n_own], link), *others]

    def tally(self, dataset: Dataset, chosen: Flags, answers: Sequence[Floats]) -> Tallies:
        """How the contenders do on the chosen examples."""
        return self.task.tally(self, dataset.examples, self.without_wild(dataset, chosen), answers)

    def without_wild(self, dataset: Dataset, chosen: Flags) -> Flags:
        return chosen & ~self.scaling.is_wild(dataset.examples.targets)

    def failure(self, dataset: Dataset, tallies: Tallies) -> str | None:
        """How it fails, if it does so badly, on the examples of one data set that were tallied."""
        targets = dataset.examples.targets[dataset.examples.usable]
        if not tallies["count"][0]:
            return None
        n_of_one_label = len(targets) * bool(targets.min() == targets.max())
        return failure(self.summarise(tallies), n_of_one_label, float(self.scaling.target_scale[0]))

    @property
    def tally_shapes(self) -> Shapes:
        return self.task.metric(self).shapes(1 + len(self.baselines))

    def summarise(self, tallies: Tallies) -> Scores:
        return self.task.metric(self).summarise(tallies, list(self.baselines))


def _scores(dataset: Dataset, members: Sequence[Member], chosen: Flags | None) -> list[Floats]:
    """Neighbours with one feature map share its product."""
    groups = [list(group) for _, group in groupby(members, lambda member: member.features.digest)]
    readouts = [(group[0].features, np.hstack([each.weights for each in group])) for group in groups]
    scores: list[Floats] = []
    for group, joined in zip(groups, dataset.products(readouts, chosen), strict=True):
        scores += np.split(joined, np.cumsum([each.weights.shape[1] for each in group])[:-1], axis=1)
    return scores
