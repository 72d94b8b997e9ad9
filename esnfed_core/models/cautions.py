"""Signs that a table is not like the training data, so that its predictions would mislead."""

import warnings
from collections.abc import Iterator

import numpy as np

from esnfed_core.arrays import Integers
from esnfed_core.errors import EsnfedWarning
from esnfed_core.models.readouts import Readouts
from esnfed_core.tables import Panel

# In training spreads. No ordinary drift puts the median this far out, but a change of units does.
_FAR = 20
# Smaller units leave every value inside the training range, so only many rows together can show them.
_SHRUNK, _ROWS_TO_SHOW_SIZE = 50, 20


def caution(model: Readouts, panel: Panel, seen: Integers | int = 0) -> None:
    """`seen` counts each history's earlier rows, when scoring goes on from a state."""
    lengths: Integers = panel.offsets[1:] - panel.offsets[:-1] + seen
    if panel.n_rows:
        for note in (*_short_histories(model, lengths), *_other_units(model, panel)):
            warnings.warn(note, EsnfedWarning, stacklevel=4)


def _short_histories(model: Readouts, lengths: Integers) -> Iterator[str]:
    if cold := np.count_nonzero(lengths <= model.warm_up):
        yield (
            f"Histories too short to warm the model up, which takes {model.warm_up} rows: {cold:,}. "
            "Give their earlier rows too, or the state that has seen them."
        )
    usual = model.about.get("rows_per_example", 1)
    if 2 * lengths.mean() < usual:
        yield f"Histories average {lengths.mean():.1f} rows, and {usual:.1f} in training. Give whole ones."


def _other_units(model: Readouts, panel: Panel) -> Iterator[str]:
    # A forecast sees its own target through signals, which follow it wherever it goes.
    places = {name: at for at, name in enumerate(model.study.input_names)}
    columns = [at for at, name in enumerate(model.data.inputs) if name in places]
    names = [model.data.inputs[at] for at in columns]
    center, scale = (
        each[[places[name] for name in names]] for each in (model.scaling.center, model.scaling.scale)
    )
    sample = panel.inputs[:: max(1, panel.n_rows // 1000), columns]
    for at in np.flatnonzero(2 * (np.abs(sample - center) > _FAR * scale).sum(axis=0) > len(sample)):
        yield f"Most values of {names[at]!r} lie far outside the training data. Check their units."
    if len(sample) >= _ROWS_TO_SHOW_SIZE:
        size = np.hypot.reduce(sample) / np.sqrt(len(sample))
        for at in np.flatnonzero((size > 0) & (_SHRUNK * size < np.hypot(center, scale))):
            yield f"The values of {names[at]!r} are far smaller than in training. Check their units."
