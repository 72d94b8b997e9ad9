"""Feature maps: from prepared histories to what a readout sees. Each is one file, and is listed here."""

from esnfed_core.arrays import Arrays
from esnfed_core.features.base import FeatureMap
from esnfed_core.features.echo_state import EchoState
from esnfed_core.features.length import Length
from esnfed_core.features.linear import Linear
from esnfed_core.features.oscillators import Oscillators
from esnfed_core.features.scorecard import Scorecard
from esnfed_core.features.scorecard_echo_state import ScorecardEchoState
from esnfed_core.preparation.scaling import Scaling

# A map that also stores another's arrays comes before it.
_FEATURE_MAPS: tuple[type[FeatureMap], ...] = (Length, ScorecardEchoState, Scorecard, EchoState, Oscillators)


def feature_map_from(scaling: Scaling, pool: str | None, arrays: Arrays) -> FeatureMap:
    prefixes = {name.partition(".")[0] for name in arrays}
    kind = next((kind for kind in _FEATURE_MAPS if kind.prefix in prefixes), Linear)
    return kind.from_arrays(scaling, pool, arrays)
