import numpy as np
import pytest

from esnfed_core.learning import design as design_module
from esnfed_core.learning.design import Design
from esnfed_core.learning.examples import Examples
from esnfed_core.learning.scaling import Scaling
from esnfed_core.learning.task import TaskSettings
from esnfed_core.reservoir.settings import ReservoirSettings


@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
@pytest.mark.parametrize("columns", [2, 40])
@pytest.mark.parametrize("share", [0, 0.7, 1])
def test_chosen_entities_score_as_they_do_among_all(cache_bytes, columns, share, monkeypatch):
    monkeypatch.setattr(design_module, "_BLOCK_VALUES", 1)
    rng, reservoir = np.random.default_rng(0), ReservoirSettings(size=10).build(3)
    offsets = np.append(0, rng.integers(1, 9, 700).cumsum())
    inputs, chosen = rng.normal(size=(offsets[-1], 3)), rng.random(700) < share
    examples = Examples(TaskSettings(kind="classify"), inputs, offsets, np.zeros(700))
    design = Design(
        examples, Scaling(np.zeros(3), np.ones(3), np.zeros(1), np.ones(1)), reservoir, cache_bytes
    )
    weights = rng.normal(size=(design.n_features, columns))
    expected = reservoir.pooled(inputs, offsets, "both")[chosen] @ weights
    np.testing.assert_allclose(design.scores(weights, chosen), expected, atol=1e-12)
