"""Noisy totals, each with the size of its noise."""

import math
from typing import NamedTuple

from esnfed_core.arrays import Floats
from esnfed_core.data.units import parts_are_disjoint
from esnfed_core.errors import EsnfedError
from esnfed_core.statistics.noisy.base import NoisyStatistic
from esnfed_protocols.privacy.mechanism import site_deviation
from esnfed_server.federation.federation import Federation, SumLost

# Shares of the job's budget. The gradients get what is left.
SPACING_SHARE = 0.01
MARGINALS_SHARE = 0.025
TUNING_SHARE = 0.12
GRAM_SHARE = 0.2
PROBE_SHARE = 0.01
CHECK_SHARE = 0.085
# The check is the last sum. It leaves this much of its share unspent, to pay for a repeat if a site is lost.
_RESERVE = 0.25
_LEAST_SHARE = 1e-7  # that a site will answer for
# Held-out units have a budget of their own. Rows held out of units that also train must share.
_OVERLAPPING_SCORES_SHARE = 0.15


class NothingLeft(EsnfedError):
    """A lost sum took the last of the held-out units' budget."""


class NoisyTotal(NamedTuple):
    sums: dict[str, Floats]
    deviation: float


class NoisySums:
    """Keeps count of the budget so as to plan with it. It is the sites that hold the hub to it.

    Callers split the budget as if nothing were ever lost. A lost sum has been charged all the same, so its
    repeat and every later sum get less than their planned shares, all in one proportion.
    """

    def __init__(self, federation: Federation) -> None:
        self.federation = federation
        self.job = federation.job
        self.left = 1.0 if parts_are_disjoint(self.job) else 1 - _OVERLAPPING_SCORES_SHARE
        self.shares: dict[str, float] = {}  # as they were charged
        self._held_out_planned = 0.0
        self._proportion = {False: 1.0, True: 1.0}  # for training and for held-out units

    def sum(self, query: NoisyStatistic) -> NoisyTotal:
        held_out = query.held_out
        name = "held-out scores" if held_out else query.kind.removeprefix("private ")
        left = self.held_out_share() - self._held_out_planned if held_out else self.left
        while True:
            asked = query.model_copy(update={"share": query.share * self._proportion[held_out]})
            if asked.share < _LEAST_SHARE:
                raise NothingLeft(
                    "Lost sums have used up the privacy budget. Train again when the sites are steady."
                )
            self.shares[name] = self.shares.get(name, 0) + asked.share
            try:
                sums = self.federation.sum(asked, repeat=False)
            except SumLost:
                self._proportion[held_out] *= 1 - query.share / left
                continue
            self.left -= 0 if held_out else query.share
            self._held_out_planned += query.share if held_out else 0
            return NoisyTotal(sums, self._deviation(asked.share, query.sensitivity))

    def last_share(self) -> float:
        return self.left * (1 - _RESERVE)

    def held_out_share(self) -> float:
        if not parts_are_disjoint(self.job):
            return _OVERLAPPING_SCORES_SHARE
        # A series is surveyed in other blocks than it is scored in, so the survey saw held-out rows too.
        surveyed = self.shares.get("spacing", 0) + self.shares.get("magnitudes", 0) + self.shares["marginals"]
        return 1.0 if self.job.data.entity is not None else 1 - surveyed

    def deviation(self, share: float) -> float:
        """Of the noise on each value of a total over the training units, with that planned share."""
        return self._deviation(share * self._proportion[False], NoisyStatistic.sensitivity)

    def _deviation(self, share: float, sensitivity: float) -> float:
        each = site_deviation(sensitivity, share * self.job.privacy.rho, self.federation.sharers)
        return each * math.sqrt(len(self.federation.sites))
