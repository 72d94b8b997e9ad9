"""A site's masks for one run. It trusts nothing that the hub relays.

When a run opens, each site signs a fresh X25519 key, and each pair derives a secret. A pair's mask for one
sum is keyed by that secret, the step, the cohort's keys and the query. So no mask serves twice, and masks
cancel only among sites that were all told the same.
"""

import hmac
from collections.abc import Mapping

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import BaseModel, Field

from esnfed_core.errors import Refusal
from esnfed_protocols.codec import digest
from esnfed_protocols.messages import SignedKey
from esnfed_protocols.roster import Identity, listed
from esnfed_protocols.secure_sum.packing import Mask


class MaskSecrets(BaseModel):
    """All that a site remembers of its masks between two messages. One that restarts makes new ones."""

    private_key: bytes = Field(default_factory=lambda: X25519PrivateKey.generate().private_bytes_raw())
    cohort: dict[str, SignedKey] = {}
    cohort_digest: bytes = b""
    shared: dict[str, bytes] = {}  # with each peer in the cohort


class PairwiseMasks:
    def __init__(self, identity: Identity, run_context: bytes, min_cohort: int, secrets: MaskSecrets) -> None:
        self._identity = identity
        self._run_context = run_context
        self._min_cohort = min_cohort
        self._secrets = secrets

    def signed_key(self) -> SignedKey:
        public = self._private_key.public_key().public_bytes_raw()
        signature = self._identity.sign(self._statement(self._identity.name, public, self._min_cohort))
        return SignedKey(public=public, min_cohort=self._min_cohort, signature=signature)

    def join(self, cohort: Mapping[str, SignedKey]) -> None:
        """Mask with these sites from now on."""
        name, secrets, private_key = self._identity.name, self._secrets, self._private_key
        if cohort.get(name) != self.signed_key():
            raise Refusal("its own key for this run is missing from the cohort, or was replaced")
        self._check_members(cohort)
        secrets.shared = {
            peer: secrets.shared[peer]
            if secrets.cohort.get(peer) == key
            else self._agree(private_key, peer, key)
            for peer, key in cohort.items()
            if peer != name
        }
        secrets.cohort = dict(sorted(cohort.items()))
        secrets.cohort_digest = digest(*(key.public + key.signature for key in secrets.cohort.values()))

    def for_sum(self, step: int, question: bytes) -> list[Mask]:
        """Of each pair, the site whose name sorts first adds their mask and the other subtracts it."""
        name, secrets = self._identity.name, self._secrets
        if not secrets.cohort:
            raise Refusal("it has not been told the cohort")
        context = digest(b"esnfed sum", step.to_bytes(8, "little"), secrets.cohort_digest, question)
        return [
            (hmac.digest(shared, context, "sha256"), 1 if name < peer else -1)
            for peer, shared in secrets.shared.items()
        ]

    def _check_members(self, cohort: Mapping[str, SignedKey]) -> None:
        roster = self._identity.roster
        if strangers := cohort.keys() - roster.keys.keys():
            raise Refusal(f"its roster does not list {listed(strangers)}")
        if (absent := roster.keys.keys() - cohort.keys()) and not roster.allows_absences:
            raise Refusal(f"the cohort leaves out {listed(absent)}, and its roster allows no absences")
        strictest = max(cohort, key=lambda name: cohort[name].min_cohort)
        if len(cohort) < cohort[strictest].min_cohort:
            raise Refusal(
                f"a total over {len(cohort)} sites is below the minimum cohort of "
                f"{cohort[strictest].min_cohort} (min_cohort in {strictest}'s policy). Bring in more sites"
            )

    def _agree(self, private_key: X25519PrivateKey, peer: str, key: SignedKey) -> bytes:
        statement = self._statement(peer, key.public, key.min_cohort)
        if not self._identity.roster.signed(peer, statement, key.signature):
            raise Refusal(f"the key given for {peer} was not signed by {peer} for this run and job")
        secret = private_key.exchange(X25519PublicKey.from_public_bytes(key.public))
        # Without the names, a peer that copied another's key would make two of this site's masks cancel.
        pair = digest(self._run_context, *map(str.encode, sorted((self._identity.name, peer))))
        return HKDF(SHA256(), length=32, salt=None, info=pair).derive(secret)

    def _statement(self, name: str, public: bytes, min_cohort: int) -> bytes:
        minimum = min_cohort.to_bytes(2, "little")
        return digest(b"esnfed mask key", self._run_context, name.encode(), public, minimum)

    @property
    def _private_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self._secrets.private_key)
