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
        # A private run that fell back heeds no input, and what it knows of their sizes may be noise.
        heeds_inputs = any(member.weights[1:].any() for member in model.members)
        for note in (*_short_histories(model, lengths), *(other_units(model, panel) if heeds_inputs else ())):
            warnings.warn(note, EsnfedWarning, stacklevel=4)


def _short_histories(model: Readouts, lengths: Integers) -> Iterator[str]:
    if cold := np.count_nonzero(lengths <= model.warm_up):
        yield (
            f"Histories too short to warm the model up, which takes {model.warm_up} rows: {cold:,}. "
            "Give their earlier rows too, or the state that has seen them."
        )
    usual = model.about.get("rows_per_example", 1)
    if 2 * lengths.mean() < usual:
        advice = "Give whole ones" + ("" if model.task.per_entity else ", or the state that has seen them")
        yield f"Histories average {lengths.mean():.1f} rows, and {usual:.1f} in training. {advice}."


def other_units(model: Readouts, panel: Panel) -> Iterator[str]:
    # A forecast sees its own target through signals, which follow it wherever it goes.
    scaling, places = model.scaling, {name: at for at, name in enumerate(model.study.input_names)}
    sample = panel.inputs[:: max(1, panel.n_rows // 1000)]
    for name, column in zip(model.data.inputs, sample.T, strict=False):
        if (at := places.get(name)) is None:
            continue
        values, center, scale = column[~np.isnan(column)], scaling.center[at], scaling.scale[at]
        knee = 0 if scaling.knees is None else scaling.knees[at]
        if knee and scaling.bounds is not None:
            # Logarithms hide a change of units from the mean and the spread.
            sizes, usual = np.abs(values[values != 0]), knee * np.cosh(center)
            far = values.clip(*scaling.bounds[:, at]) != values
            size = np.median(sizes) if len(sizes) else 0
            far |= len(values) >= _ROWS_TO_SHOW_SIZE and size > _SHRUNK * usual * np.exp(scale / 2)
        else:
            far, usual = np.abs(values - center) > _FAR * scale, np.hypot(center, scale)
            size = np.hypot.reduce(values) / np.sqrt(max(len(values), 1))
        if model.task.sizes_may_differ and scaling.bounds is not None:
            far &= values.clip(*scaling.bounds[:, at]) != values  # the largest series lie many spreads out
        # Unless training kept well clear of zero, a small input may only belong to a small series.
        may_be_small = model.task.sizes_may_differ and abs(center) < 2 * scale
        if 2 * far.sum() > len(values):
            yield f"Most values of {name!r} lie far outside the training data. Check their units."
        elif not may_be_small and len(values) >= _ROWS_TO_SHOW_SIZE and 0 < _SHRUNK * size < usual:
            yield f"The values of {name!r} are far smaller than in training. Check their units."
