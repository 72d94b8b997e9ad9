import numpy as np
import polars as pl
import pytest

from esnfed_core.data import dataset as dataset_module
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.tables import Panel

DATA = {"entity": "id", "inputs": ["a", "b", "c"], "target": "y"}


@pytest.mark.parametrize("cache_bytes", [0, 1 << 30])
@pytest.mark.parametrize("kind", ["classify", "regress"])
@pytest.mark.parametrize("share", [0, 0.7, 1])
def test_features_made_in_pieces_are_those_made_at_once(cache_bytes, kind, share, monkeypatch):
    monkeypatch.setattr(dataset_module, "_INPUT_VALUES", 500)
    rng, study = np.random.default_rng(0), Study(data=DATA, task={"kind": kind})
    offsets = np.append(0, rng.integers(1, 9, 700).cumsum())
    inputs, target = rng.normal(size=(offsets[-1], 3)), rng.integers(2, size=offsets[-1]).astype(float)
    panel = Panel(
        pl.Series(range(700)).cast(pl.String), offsets, pl.Series(range(len(target))), inputs, target
    )
    dataset, scaling = (
        Dataset(study, panel, cache_bytes=cache_bytes),
        Scaling(np.zeros(3), np.ones(3), np.zeros(1), np.ones(1)),
    )
    features = study.task.features(scaling, ReservoirSettings(size=10))
    reservoir = features.reservoirs[0]
    z = (
        reservoir.pooled(inputs, offsets, "both")
        if kind == "classify"
        else reservoir.harvest(inputs, offsets)[0]
    )

    joined = np.hstack([z, dataset.targets(scaling)])[dataset.parts == 1]
    np.testing.assert_allclose(dataset.grams(features, dataset.parts, 5)[1], joined.T @ joined, atol=1e-10)
    weights, chosen = rng.normal(size=(z.shape[1], 2)), rng.random(len(z)) < share
    np.testing.assert_allclose(
        dataset.scores(features, weights, chosen)[chosen], z[chosen] @ weights, atol=1e-12
    )


def test_a_stored_subject_is_compared_by_meaning():
    study = Study(data=DATA, task={"kind": "regress"})
    spelled_out = {"kind": "regress", "classes": [0, 1], "horizon": 1, "washout": None}
    assert study.changed_since({"data": DATA | {"time": None}, "task": spelled_out}) == []
    assert study.changed_since({"data": DATA, "task": spelled_out | {"washout": 3}}) == ["task"]
    assert study.changed_since({"data": DATA | {"inputs": ["a"]}, "task": spelled_out}) == ["data"]
