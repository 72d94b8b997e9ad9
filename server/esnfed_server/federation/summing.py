"""One attempt at a sum, with masks or without. Each reply is added as it arrives and then dropped."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_protocols import messages as m
from esnfed_protocols.pieces import CutQuery
from esnfed_protocols.secure_sum.packing import Packing, RunningTotal
from esnfed_server.federation.conversation import Conversation, SiteRefused


class SitesLost(Exception):
    """A sum cannot finish without these sites, which have gone silent."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = set(names)


def plain_sum(
    conversation: Conversation, sites: Collection[str], query: CutQuery, packing: Packing
) -> Floats:
    replies = conversation.ask(
        dict.fromkeys(sites, query), m.Ask, {}, m.Answered, array_bytes=8 * packing.n_values
    )
    return _added(replies, sites, packing).read()


class MaskedSums:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._joined: Mapping[str, m.SignedKey] = {}  # the cohort that all its members are known to have

    def sum(
        self, cohort: Mapping[str, m.SignedKey], query: CutQuery, packing: Packing, *, widened: bool
    ) -> Floats:
        fields = {"cohort": None if cohort == self._joined else cohort, "widened": widened}
        replies = self._conversation.ask(
            dict.fromkeys(cohort, query), m.Upload, fields, m.Uploaded, array_bytes=packing.n_bytes
        )
        self._joined = {}  # if this fails, there is no telling who has which
        total = _added(replies, cohort, packing)
        self._joined = cohort
        return total.read()


def _added(
    replies: Iterable[tuple[str, m.Answered | m.Uploaded]], sites: Collection[str], packing: Packing
) -> RunningTotal:
    total, silent = RunningTotal(packing), set(sites)
    for site, reply in replies:
        add_reply(total, packing, site, reply)
        silent.remove(site)
    if silent:
        raise SitesLost(silent)
    return total


def add_reply(total: RunningTotal, packing: Packing, site: str, reply: m.Answered | m.Uploaded) -> None:
    if isinstance(reply, m.Answered):
        check_shape(site, reply.values.shape == (packing.n_values,))
        total.add_plain(reply.values)
    else:
        check_shape(site, reply.masked.shape == (packing.n_bytes,) and reply.masked.dtype == np.uint8)
        total.add_masked(reply.masked)


def check_shape(site: str, as_expected: bool) -> None:
    if not as_expected:
        raise SiteRefused(f"{site} sent a reply of the wrong shape. Check that it runs an unmodified esnfed.")
