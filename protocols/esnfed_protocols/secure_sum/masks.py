"""What sites and the hub must derive alike: the threshold, what is signed, and the masks' keys."""

from collections.abc import Iterable, Mapping

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from esnfed_protocols.codec import digest
from esnfed_protocols.messages import Advert
from esnfed_protocols.secure_sum.ring import Mask


def threshold(n_advertised: int) -> int:
    """Two thirds, rounded up: the fewest sites in a total. The hub has no say in it."""
    return -(-2 * n_advertised // 3)


def shares_needed(adverts: Mapping[str, Advert]) -> int:
    """The shares that rebuild a secret, and the signatures that release one.

    Any two groups this large overlap in half the minimum cohort, so fewer dishonest sites than that
    can neither make two survivor lists win nor take a total past the others' repeat guards.
    """
    strictest = max(advert.min_cohort for advert in adverts.values())
    return max(threshold(len(adverts)), min(strictest, len(adverts)))


def setup_context(run_context: bytes, adverts: Mapping[str, Advert]) -> bytes:
    """Names one set-up. It covers each site's own fresh keys, so nothing bound to it can be replayed."""
    parts = (
        name.encode() + advert.channel_key + advert.mask_key + advert.signature
        for name, advert in sorted(adverts.items())
    )
    return digest(b"esnfed setup", run_context, *parts)


def sum_context(setup: bytes, sharers: Iterable[str], query_digest: bytes) -> bytes:
    """Names one sum. Masks cancel only between sites that were given the same query and the same peers."""
    return digest(b"esnfed sum", setup, query_digest, *map(str.encode, sorted(sharers)))


def agreed_key(private: X25519PrivateKey, public: bytes, context: bytes) -> bytes:
    return _derive(private.exchange(X25519PublicKey.from_public_bytes(public)), context)


def self_mask(seed: bytes, context: bytes, sign: int) -> Mask:
    return _derive(seed, context), sign


def pair_masks(name: str, mask_secret: bytes, peers: Mapping[str, Advert], context: bytes) -> list[Mask]:
    """Of each pair, the site whose name sorts first adds their mask and the other subtracts it."""
    private = X25519PrivateKey.from_private_bytes(mask_secret)
    return [
        (agreed_key(private, advert.mask_key, context), 1 if name < peer else -1)
        for peer, advert in peers.items()
        if peer != name
    ]


def _derive(secret: bytes, context: bytes) -> bytes:
    return HKDF(SHA256(), length=32, salt=None, info=context).derive(secret)
