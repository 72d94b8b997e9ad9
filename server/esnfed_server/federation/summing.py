"""One attempt at a sum, with masks or without. Each upload is added as it arrives and then dropped."""

from collections.abc import Collection, Mapping

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import Refusal
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.secure_sum import masks, ring, shamir
from esnfed_server.federation.link import Link, SiteRefused, SitesLost

Total = tuple[Floats, tuple[str, ...]]


def plain_sum(
    link: Link, sites: Collection[str], needed: int, query: bytes, n_values: int, field: ring.Ring
) -> Total:
    """The total and the sites in it, of which there are at least `needed`.

    It adds in the ring too, so the total is the masked one to the last bit, in any order of arrival.
    """
    sums, answered = np.zeros((field.limbs, n_values)), []
    for site, reply in link.exchange(sites, m.Ask, {"query": query}, m.Answered, array_bytes=8 * n_values):
        check_shape(site, reply.values.shape == (n_values,))
        try:
            field.add_digits(sums, reply.values)
        except Refusal as error:
            raise SiteRefused(f"{site} cannot be counted: {error}.") from None
        answered.append(site)
    _require(answered, needed, sites)
    return field.read_digits(sums), tuple(sorted(answered))


class MaskedSums:
    """The hub's side of the secure sum. It keeps the set-up that one sum's messages carried for the next."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._adverts: dict[str, m.Advert] = {}
        self._sealed: dict[str, dict[str, bytes]] = {}  # by sender, then recipient

    def start_from(self, adverts: Mapping[str, m.Advert]) -> None:
        self._adverts, self._sealed = dict(adverts), {}

    def sum(
        self, sites: Collection[str], needed: int, query: bytes, n_values: int, field: ring.Ring
    ) -> Total:
        """The total and the sites in it. No share is asked for unless there are `needed` of them."""
        adverts, sealed = self._set_up(sites, needed)
        threshold = masks.shares_needed(adverts)

        total, next_adverts = np.zeros(field.shape(n_values), np.uint32), {}
        for site, upload in self._link.exchange(
            sealed,
            m.Upload,
            lambda site: {"query": query, "sealed": {sender: sealed[sender][site] for sender in sealed}},
            m.Uploaded,
            array_bytes=total.nbytes,
        ):
            check_shape(site, upload.masked.shape == total.shape and upload.masked.dtype == total.dtype)
            ring.add(total, upload.masked)
            next_adverts[site] = upload.next_advert
        survivors = tuple(sorted(next_adverts))
        _require(survivors, max(needed, threshold), sites)

        confirmed = self._link.exchange(survivors, m.Confirm, {"survivors": survivors}, m.Confirmed)
        signatures = {site: reply.signature for site, reply in confirmed}
        _require(signatures, threshold, sites)

        fields = {"signatures": signatures, "next_adverts": next_adverts}
        released = dict(self._link.exchange(signatures, m.Unmask, fields, m.Unmasked))
        _require(released, threshold, sites)
        for site, reply in released.items():
            check_shape(site, reply.shares.keys() == sealed.keys())
            check_shape(site, reply.next_sealed.keys() == next_adverts.keys())

        setup = masks.setup_context(self._link.context, adverts)
        context = masks.sum_context(setup, sealed, codec.digest(query))
        shares = {site: reply.shares for site, reply in released.items()}
        values = field.unmask(total, _remaining_masks(adverts, survivors, shares, context))
        self._adverts = next_adverts
        self._sealed = {site: reply.next_sealed for site, reply in released.items()}
        return values, survivors

    def _set_up(
        self, sites: Collection[str], needed: int
    ) -> tuple[dict[str, m.Advert], dict[str, dict[str, bytes]]]:
        """Take what is ready if every site has its part in it, and make the rest. Nothing serves twice."""
        adverts, sealed = self._adverts, self._sealed
        self.start_from({})
        if adverts.keys() != set(sites) or 0 < len(sealed) < len(adverts):
            advertised = self._link.exchange(sites, m.Advertise, {}, m.Advertised)
            adverts, sealed = {site: reply.advert for site, reply in advertised}, {}
            _require(adverts, needed, sites)
        if not sealed:
            for site, reply in self._link.exchange(adverts, m.Share, {"adverts": adverts}, m.Shared):
                check_shape(site, reply.sealed.keys() == adverts.keys())
                sealed[site] = reply.sealed
            _require(sealed, max(needed, masks.shares_needed(adverts)), sites)
        return adverts, sealed


def check_shape(site: str, as_expected: bool) -> None:
    if not as_expected:
        raise SiteRefused(f"{site} sent a reply of the wrong shape. Check that it runs an unmodified esnfed.")


def _remaining_masks(
    adverts: Mapping[str, m.Advert],
    survivors: Collection[str],
    shares: Mapping[str, Mapping[str, bytes]],
    context: bytes,
) -> list[ring.Mask]:
    """What cancels each survivor's self mask, and its pairwise masks with sites that never uploaded."""
    names = sorted(adverts)
    holders = sorted(shares)[: masks.shares_needed(adverts)]
    weights = shamir.weights([names.index(holder) for holder in holders])
    peers = {name: adverts[name] for name in survivors}
    remaining = []
    for name in shares[holders[0]]:
        secret = shamir.combine([shares[holder][name] for holder in holders], weights)
        if name in peers:
            remaining.append(masks.self_mask(secret, context, -1))
        else:
            remaining += masks.pair_masks(name, secret, peers, context)
    return remaining


def _require(present: Collection[str], needed: int, sites: Collection[str]) -> None:
    if len(present) < needed:
        raise SitesLost(set(sites) - set(present))
