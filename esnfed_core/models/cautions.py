"""Signs that a table is not like the training data, so that its predictions would mislead."""

import warnings
from collections.abc import Iterator

import numpy as np

from esnfed_core.arrays import Integers
from esnfed_core.errors import EsnfedWarning
from esnfed_core.learning.examples import input_names
from esnfed_core.models.model import Model
from esnfed_core.tables import Panel

# In training spreads. No ordinary drift puts the median this far out, but a change of units does.
_FAR = 20


def caution(model: Model, panel: Panel) -> None:
    for note in (*_short_histories(model, np.diff(panel.offsets)), *_far_inputs(model, panel)):
        warnings.warn(note, EsnfedWarning, stacklevel=4)


def _short_histories(model: Model, lengths: Integers) -> Iterator[str]:
    if cold := np.count_nonzero(lengths <= model.warm_up):
        yield (
            f"Histories too short to warm the model up, which takes {model.warm_up} rows: {cold:,}. "
            "Give their earlier rows too, or score day by day with a state."
        )
    usual = model.about.get("rows_per_example", 1)
    if 2 * lengths.mean() < usual:
        yield f"Histories average {lengths.mean():.1f} rows, and {usual:.1f} in training. Give whole ones."


def _far_inputs(model: Model, panel: Panel) -> Iterator[str]:
    names, scaling = input_names(model.data, model.task), model.scaling
    sample = panel.inputs[:: max(1, panel.n_rows // 1000)]
    for name, column in zip(model.data.inputs, sample.T, strict=True):
        # A forecast sees its own target through signals, which follow it wherever it goes.
        if name in names:
            at = names.index(name)
            far = np.abs(column - scaling.center[at]) > _FAR * scaling.scale[at]
            if 2 * np.count_nonzero(far) > len(column):
                yield f"Most values of {name!r} lie far outside the training data. Check their units."
