"""Making kits, and changing who is on the roster. Private keys are written where they are made, mode 600."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.policy import Policy
from esnfed_client.kit import SiteKit
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_protocols.consortium import Card, Consortium, is_loopback, private_pem, public_pem
from esnfed_protocols.digest import job_digest, without_paths
from esnfed_protocols.job import Job
from esnfed_protocols.roster import Roster
from esnfed_server.kit import HubKit, HubSettings
from esnfed_server.transport.certificates import AUTHORITY_DAYS, Authority, new_key

HUB_AUTHORITY = "esnfed hub authority"
CERTIFICATE_DAYS = 365
# A policy ends with its [file.columns] table.
POLICY_HINT = (
    b"# account = \"ACCOUNT_NO\"    # where they differ: the job's name for a column, and this file's\n"
)


def create_site(folder: Path, name: str, policy: Policy | None = None) -> SiteKit:
    kit = SiteKit(folder)
    _refuse_to_replace(kit.card_file)
    signing_key, node_key = ed25519.Ed25519PrivateKey.generate(), new_key()
    public_key = signing_key.public_key().public_bytes_raw()
    Roster({name: public_key})  # refuses a bad name before anything is written
    card = Card(name=name, signing_key=public_key.hex(), node_key=public_pem(node_key.public_key()))
    keys = {kit.signing_key_file: _openssh(signing_key), kit.node_key_file: _openssh(node_key)}
    _make_private(folder)
    write_atomically(keys, private=True)
    files = {}
    if policy or not kit.policy_file.exists():
        files[kit.policy_file] = (policy or Policy()).to_toml() + POLICY_HINT
    write_atomically({**files, kit.card_file: card.to_toml()})
    return kit


def join(kit: SiteKit, consortium: Consortium, fingerprint: str) -> None:
    """Pin a roster, if it has the fingerprint that the site was told by other means."""
    card = kit.card()
    if card not in consortium.sites:
        raise EsnfedError(
            f"This roster does not hold {card.name}'s own keys. Send card.toml to the hub again."
        )
    if len(fingerprint.strip()) != len(consortium.fingerprint):
        raise EsnfedError(
            f"A fingerprint has {len(consortium.fingerprint)} characters, but this one has "
            f"{len(fingerprint.strip())}. Give all of it, both sides of the slash."
        )
    if fingerprint.strip().lower() != consortium.fingerprint.lower():
        raise EsnfedError(
            "This roster has another fingerprint, so it is old or was changed on its way. "
            "Check the fingerprint with the other sites, and get the roster again."
        )
    write_atomically(
        {kit.roster_file: consortium.to_toml(), kit.authority_file: consortium.authority.encode()}
    )


def create_hub(folder: Path, host: str, port: int, stream_port: int, listen: str | None = None) -> HubKit:
    kit = HubKit(folder)
    _refuse_to_replace(kit.settings_file)
    authority = Authority.fresh(HUB_AUTHORITY)
    address = {"host": host, "port": port, "stream_port": stream_port}
    consortium = Consortium.parse({**address, "authority": authority.certify_itself().decode()}, "The hub")
    _make_private(folder)
    write_atomically({kit.authority_key_file: private_pem(authority.key)}, private=True)
    _certify(kit, authority, consortium, listen or _usual_listen(host), CERTIFICATE_DAYS)
    return kit


def renew_hub(kit: HubKit, days: float = CERTIFICATE_DAYS, listen: str | None = None, **moves: Any) -> None:
    """Give the hub a new key and certificate, and perhaps a new `host`, `port` or `stream_port`."""
    if not 0 < days <= AUTHORITY_DAYS:
        raise EsnfedError(f"A certificate lasts from 1 to {AUTHORITY_DAYS} days, not {days:g}.")
    consortium = _changed(kit, **moves)
    key = kit.authority_key()
    if listen is None and kit.listen() != _usual_listen(kit.consortium().host):
        listen = kit.listen()
    _certify(kit, Authority(HUB_AUTHORITY, key), consortium, listen or _usual_listen(consortium.host), days)


def add_sites(kit: HubKit, cards: Sequence[Card]) -> None:
    consortium = _changed(kit, sites=list(dict.fromkeys([*kit.consortium().sites, *cards])))
    _ = consortium.roster  # refuses bad names, and more sites than a run can have
    write_atomically({kit.roster_file: consortium.to_toml()})


def revoke_site(kit: HubKit, name: str) -> None:
    cards = kit.consortium().sites
    kept = [card for card in cards if card.name != name]
    if len(kept) == len(cards):
        raise EsnfedError(f"{name!r} is not on the roster, which holds: {', '.join(c.name for c in cards)}.")
    write_atomically({kit.roster_file: _changed(kit, sites=kept).to_toml()})


def set_absences(kit: HubKit, allowed: bool) -> None:
    write_atomically({kit.roster_file: _changed(kit, allow_absences=allowed).to_toml()})


def create_trial(
    folder: Path,
    policies: Mapping[str, Policy],
    host: str,
    port: int,
    stream_port: int,
    *,
    allow_absences: bool = False,
) -> tuple[HubKit, dict[str, SiteKit]]:
    """A whole consortium, in `hub` and `sites/NAME`. Whoever makes it has seen every key: for trials only."""
    Roster({name: number.to_bytes(32) for number, name in enumerate(policies)})  # the names become folders
    hub = create_hub(folder / "hub", host, port, stream_port)
    sites = {name: create_site(folder / "sites" / name, name, policy) for name, policy in policies.items()}
    add_sites(hub, [site.card() for site in sites.values()])
    set_absences(hub, allow_absences)
    consortium = hub.consortium()
    for site in sites.values():
        join(site, consortium, consortium.fingerprint)
    return hub, sites


def approve_everywhere(sites: Iterable[SiteKit], job: Job) -> None:
    """For a trial, in which one person owns every site."""
    as_sent = without_paths(job)
    for site in sites:
        approvals = Approvals(site.folder)
        if Policy.load(site.policy_file).approval_needed(job) and job_digest(as_sent) not in approvals:
            approvals.grant(as_sent)


def _certify(kit: HubKit, authority: Authority, consortium: Consortium, listen: str, days: float) -> None:
    key = new_key()
    certificate = authority.certify_server(consortium.host, key.public_key(), days)
    write_atomically({kit.key_file: private_pem(key), kit.certificate_file: certificate}, private=True)
    settings = HubSettings(listen=listen).to_toml()
    write_atomically({kit.roster_file: consortium.to_toml(), kit.settings_file: settings})


def _usual_listen(host: str) -> str:
    if is_loopback(host):
        return "127.0.0.1" if host == "localhost" else host
    return "::" if ":" in host else "0.0.0.0"


def _changed(kit: HubKit, **changes: Any) -> Consortium:
    return Consortium.parse({**dict(kit.consortium()), **changes}, "The roster")


def _refuse_to_replace(file: Path) -> None:
    if file.exists():
        raise EsnfedError(
            f"{file.parent} already holds keys, and they are never replaced. Name a new folder."
        )


def _make_private(folder: Path) -> None:
    """A folder that exists already keeps its mode, so the one for totals, models and reports has its own."""
    try:
        for each in (folder, folder / "runs"):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise EsnfedError(f"Cannot write in {folder}: {error.strerror}. Name another folder.") from None


def _openssh(key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
