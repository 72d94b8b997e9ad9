"""Noisy totals, each with the size of its noise."""

import math
from typing import NamedTuple

from esnfed_core.arrays import Floats
from esnfed_core.data.units import parts_are_disjoint
from esnfed_core.statistics.noisy.base import NoisyStatistic
from esnfed_protocols.privacy.mechanism import sharers, site_deviation
from esnfed_server.federation.federation import Federation

# Shares of the job's budget. The gradients get what is left.
SPACING_SHARE = 0.01
MARGINALS_SHARE = 0.025
TUNING_SHARE = 0.12
GRAM_SHARE = 0.2
PROBE_SHARE = 0.01
CHECK_SHARE = 0.07
# Held-out units have a budget of their own. Rows held out of units that also train must share.
_OVERLAPPING_SCORES_SHARE = 0.15


class NoisyTotal(NamedTuple):
    sums: dict[str, Floats]
    deviation: float


class NoisySums:
    """Keeps count of the budget so as to plan with it. It is the sites that hold the hub to it."""

    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.job = federation.job
        self.left = 1.0 if parts_are_disjoint(self.job) else 1 - _OVERLAPPING_SCORES_SHARE
        self.shares: dict[str, float] = {}

    def sum(self, query: NoisyStatistic) -> NoisyTotal:
        sums = self.federation.sum(query)
        name = "held-out scores" if query.held_out else query.kind.removeprefix("private ")
        self.shares[name] = self.shares.get(name, 0) + query.share
        self.left -= 0 if query.held_out else query.share
        return NoisyTotal(sums, self.deviation(query.share, query.sensitivity))

    def held_out_share(self) -> float:
        if not parts_are_disjoint(self.job):
            return _OVERLAPPING_SCORES_SHARE
        # A series is surveyed in other blocks than it is scored in, so the survey saw held-out rows too.
        surveyed = self.shares.get("spacing", 0) + self.shares["marginals"]
        return 1.0 if self.job.data.entity is not None else 1 - surveyed

    def deviation(self, share: float, sensitivity: float = NoisyStatistic.sensitivity) -> float:
        """Of the noise on each value of a total."""
        privacy, n_sites = self.job.privacy, len(self.federation.sites)
        n_sharers = sharers(n_sites, masked=privacy.secure_aggregation)
        return site_deviation(sensitivity, share * privacy.rho, n_sharers) * math.sqrt(n_sites)
