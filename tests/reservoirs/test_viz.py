import numpy as np
import pytest
from matplotlib import pyplot

from esnfed_core import DeepEchoStateNetwork, EchoStateNetwork, EsnfedError, topologies, viz

LINKS = topologies.small_world_reservoir(20, rng=0)
ESN = EchoStateNetwork(1, 1, LINKS, spectral_radius=0.8, seed=0)
WAVE = np.sin(np.arange(5000) / 9)


@pytest.fixture(params=["plotly", "matplotlib"])
def backend(request):
    yield request.param
    pyplot.close("all")


def drawn(figure):
    """Each trace's points, lines first."""
    if not hasattr(figure, "savefig"):
        return [np.column_stack([trace.x, trace.y]) for trace in figure.data]
    plot = figure.axes[0]
    return [line.get_xydata() for line in plot.lines] + [dots.get_offsets() for dots in plot.collections]


def test_the_graph_has_every_node_and_tie(backend):
    strokes, nodes = drawn(viz.plot_reservoir(DeepEchoStateNetwork(1, 1, [LINKS, LINKS]), backend=backend))
    assert (len(nodes), np.isnan(strokes[:, 0]).sum()) == (40, 120)


def test_the_spectrum_reaches_the_spectral_radius(backend):
    circle, values = drawn(viz.plot_spectrum(ESN, backend=backend))
    assert np.hypot(*circle.T) == pytest.approx(1)
    assert np.hypot(*values.T).max() == pytest.approx(0.8)


def test_states_are_the_networks(backend):
    lines = drawn(viz.plot_states(ESN, WAVE, n_neurons=99, max_steps=40, backend=backend))
    assert np.array_equal([line[:, 1] for line in lines], ESN.harvest(WAVE[:40])[:, 2:].T)


def test_a_thinned_forecast_keeps_its_spikes(backend):
    spiky = WAVE + 9 * (np.arange(5000) == 3333)
    truth, _ = drawn(viz.plot_forecast(spiky, WAVE[:, None], washout=100, max_points=50, backend=backend))
    assert len(truth) <= 50
    assert truth[0, 0] >= 100
    assert [3333, spiky[3333]] in truth.tolist()


def test_saved_titles_stay_text(tmp_path, backend):
    path = tmp_path / ("a.html" if backend == "plotly" else "a.svg")
    viz.save(viz.plot_spectrum(LINKS, backend=backend, title=r"</script><b>$\oops$"), path)
    assert "oops" in path.read_text()
    assert "</script><b>" not in path.read_text()


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(EsnfedError, match="backend"):
        viz.plot_spectrum(LINKS, backend="seaborn")
    with pytest.raises(EsnfedError, match="suffix"):
        viz.save(viz.plot_spectrum(LINKS, backend="matplotlib"), tmp_path / "a.html")
    with pytest.raises(EsnfedError, match="5,000"):
        viz.plot_spectrum(topologies.ring_reservoir(6000))
