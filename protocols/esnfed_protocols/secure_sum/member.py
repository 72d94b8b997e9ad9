"""A site's side of the secure sum. It trusts nothing that the hub relays.

    advertise → share → upload → confirm → unmask

Each stage takes the secrets that the one before left, so each runs once for a set of keys. The next
sum's first two stages run while this sum's last three do.
"""

from collections.abc import Collection, Mapping, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import BaseModel

from esnfed_core.errors import Refusal
from esnfed_protocols.codec import digest
from esnfed_protocols.messages import Advert
from esnfed_protocols.roster import Identity
from esnfed_protocols.secure_sum import masks, shamir
from esnfed_protocols.secure_sum.ring import Mask


class _Advertised(BaseModel):
    channel_secret: bytes
    mask_secret: bytes
    advert: Advert


class _Shared(BaseModel):
    mask_secret: bytes
    seed: bytes
    adverts: dict[str, Advert]
    channel_keys: dict[str, bytes]
    context: bytes


class _Uploaded(BaseModel):
    adverts: dict[str, Advert]
    held: dict[str, bytes]  # for each sharer: our share of its seed, then our share of its mask key
    context: bytes
    survivors: tuple[str, ...] = ()  # set once, by signing them


class Secrets(BaseModel):
    """All that a site remembers of its sums between two messages."""

    coming: _Advertised | _Shared | None = None
    current: _Uploaded | None = None


class Member:
    def __init__(self, identity: Identity, run_context: bytes, secrets: Secrets) -> None:
        self._identity = identity
        self._run_context = run_context
        self._secrets = secrets

    def advertise(self, min_cohort: int) -> Advert:
        """Make fresh keys. Peers will hold the hub to `min_cohort` even if this site is cut off."""
        channel, mask = X25519PrivateKey.generate(), shamir.random_secret()
        channel_key = channel.public_key().public_bytes_raw()
        mask_key = X25519PrivateKey.from_private_bytes(mask).public_key().public_bytes_raw()
        statement = self._advert_statement(self._identity.name, channel_key, mask_key, min_cohort)
        advert = Advert(
            channel_key=channel_key,
            mask_key=mask_key,
            min_cohort=min_cohort,
            signature=self._identity.sign(statement),
        )
        self._secrets.coming = _Advertised(
            channel_secret=channel.private_bytes_raw(), mask_secret=mask, advert=advert
        )
        return advert

    def share(self, adverts: Mapping[str, Advert]) -> dict[str, bytes]:
        """Seal, for every advertised site, one share of a new self-mask seed and one of the mask key."""
        own = self._secrets.coming
        if not isinstance(own, _Advertised):
            raise Refusal("it has no unused keys to share")
        self._check_adverts(adverts, own.advert)
        names, seed = sorted(adverts), shamir.random_secret()
        context = masks.setup_context(self._run_context, adverts)
        channel = X25519PrivateKey.from_private_bytes(own.channel_secret)
        keys = {name: masks.agreed_key(channel, adverts[name].channel_key, context) for name in names}
        self._secrets.coming = _Shared(
            mask_secret=own.mask_secret, seed=seed, adverts=dict(adverts), channel_keys=keys, context=context
        )
        seed_shares, key_shares = (
            shamir.split(secret, len(names), masks.shares_needed(adverts))
            for secret in (seed, own.mask_secret)
        )
        nonce = _nonce(names.index(self._identity.name))
        return {
            name: AESGCM(keys[name]).encrypt(nonce, seed_share + key_share, None)
            for name, seed_share, key_share in zip(names, seed_shares, key_shares, strict=True)
        }

    def upload_masks(self, sealed: Mapping[str, bytes], query_digest: bytes) -> list[Mask]:
        """The masks for one upload: our own, and one with each site that sealed shares for us."""
        own = self._secrets.coming
        if not isinstance(own, _Shared):
            raise Refusal("it has no unused masks, and never uses one twice")
        self._check_cohort(sealed, among=own.adverts, adverts=own.adverts)
        held = {}
        for index, name in enumerate(sorted(own.adverts)):
            if name in sealed:
                try:
                    held[name] = AESGCM(own.channel_keys[name]).decrypt(_nonce(index), sealed[name], None)
                except InvalidTag:
                    raise Refusal(f"the shares from {name} were not made for this sum") from None
        context = masks.sum_context(own.context, held, query_digest)
        self._secrets.coming = None
        self._secrets.current = _Uploaded(adverts=own.adverts, held=held, context=context)
        peers = {name: own.adverts[name] for name in held}
        return [
            masks.self_mask(own.seed, context, +1),
            *masks.pair_masks(self._identity.name, own.mask_secret, peers, context),
        ]

    def confirm(self, survivors: Sequence[str]) -> bytes:
        """Sign the list of sites whose uploads are in the total."""
        current = self._secrets.current
        if current is None or current.survivors:
            raise Refusal("it signs one list of survivors for each upload")
        self._check_cohort(set(survivors), among=current.held, adverts=current.adverts)
        current.survivors = tuple(sorted(set(survivors)))
        return self._identity.sign(_survivors_statement(current))

    def unmask(self, signatures: Mapping[str, bytes]) -> tuple[tuple[str, ...], dict[str, bytes]]:
        """The agreed survivors, and one share per peer: of a survivor's seed, or of a lost site's key."""
        current = self._secrets.current
        if current is None or not current.survivors:
            raise Refusal("it releases shares once, after it has signed the survivors")
        statement, needed = _survivors_statement(current), masks.shares_needed(current.adverts)
        if len(signatures) < needed:
            raise Refusal(f"{len(signatures)} sites signed the survivors, and {needed} must")
        for name, signature in signatures.items():
            if name not in current.survivors or not self._identity.roster.signed(name, statement, signature):
                raise Refusal(f"{name} did not sign the same survivors, query and keys")
        self._secrets.current = None
        survivors = current.survivors
        return survivors, {n: both[:32] if n in survivors else both[32:] for n, both in current.held.items()}

    def _check_adverts(self, adverts: Mapping[str, Advert], own: Advert) -> None:
        roster = self._identity.roster
        if adverts.get(self._identity.name) != own:
            raise Refusal("its own keys for this sum are missing from the list, or were replaced")
        for name, advert in adverts.items():
            if name not in roster.keys:
                raise Refusal(f"{name} is not on its roster")
            statement = self._advert_statement(name, advert.channel_key, advert.mask_key, advert.min_cohort)
            if name != self._identity.name and not roster.signed(name, statement, advert.signature):
                raise Refusal(f"the keys given for {name} were not signed by {name} for this run and job")

    def _check_cohort(
        self, cohort: Collection[str], *, among: Collection[str], adverts: Mapping[str, Advert]
    ) -> None:
        if self._identity.name not in cohort or not all(name in among for name in cohort):
            raise Refusal("the cohort leaves it out, or names a site that took no part in this sum")
        strictest = max(cohort, key=lambda name: adverts[name].min_cohort)
        if len(cohort) < adverts[strictest].min_cohort:
            raise Refusal(
                f"a total over {len(cohort)} sites is below the minimum cohort of "
                f"{adverts[strictest].min_cohort} (min_cohort in {strictest}'s policy). Bring in more sites"
            )
        if len(cohort) < masks.threshold(len(adverts)):
            raise Refusal(f"only {len(cohort)} of this sum's {len(adverts)} sites remain: under two thirds")

    def _advert_statement(self, name: str, channel_key: bytes, mask_key: bytes, min_cohort: int) -> bytes:
        minimum = min_cohort.to_bytes(2, "little")
        return digest(b"esnfed keys", self._run_context, name.encode(), channel_key, mask_key, minimum)


def _survivors_statement(current: _Uploaded) -> bytes:
    return digest(b"esnfed survivors", current.context, *map(str.encode, current.survivors))


def _nonce(sender: int) -> bytes:
    """A pair's channel key seals one message each way, so the sender's position is a unique nonce."""
    return sender.to_bytes(12, "little")
