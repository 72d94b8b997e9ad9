import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_deploy import provision
from esnfed_deploy.adapter.fleet import Fleet
from esnfed_deploy.hub import serve_hub
from esnfed_deploy.node import _log_in
from esnfed_deploy.runs import wait_for_hub
from esnfed_deploy.trial import free_ports
from esnfed_protocols.consortium import Card
from esnfed_server.kit import HubKit
from esnfed_server.transport import certificates


@pytest.fixture
def kits(tmp_path):
    hub, sites = provision.create_trial(tmp_path, dict.fromkeys("abc", Policy()), "127.0.0.1", *free_ports(2))
    return hub, sites["a"]


@contextmanager
def serving_tls(hub):
    """The hub's certificate on the hub's port, for one handshake."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(hub.certificate_file, hub.key_file)

    def shake_hands():
        with suppress(OSError):
            tls.wrap_socket(listener.accept()[0], server_side=True).close()

    with socket.create_server(("127.0.0.1", hub.consortium().port)) as listener:
        threading.Thread(target=shake_hands, daemon=True).start()
        yield


def assert_diagnosed(hub, site, words):
    with serving_tls(hub), pytest.raises(EsnfedError, match=words) as caught:
        _log_in(Fleet(site.consortium(), site.node_key()), site)
    assert "\n" not in str(caught.value)


def test_private_keys_are_private_and_never_in_a_file_that_is_sent(kits, tmp_path):
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]
    assert {path.name for path in holders} == {"authority.key", "hub.key", "node.key", "signing.key"}
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}
    assert {(kit.folder / part).stat().st_mode & 0o777 for kit in kits for part in (".", "runs")} == {0o700}
    assert Policy.load(kits[1].policy_file) == Policy()


def test_keys_are_never_replaced(kits):
    hub, site = kits
    with pytest.raises(EsnfedError, match="already holds keys"):
        provision.create_site(site.folder, "a")
    with pytest.raises(EsnfedError, match="already holds keys"):
        provision.create_hub(hub.folder, "localhost", 1, 2)


def test_the_fingerprint_covers_the_sites_and_the_hubs_authority(kits, tmp_path):
    hub, site = kits
    honest = hub.consortium()
    other_hub = provision.create_hub(tmp_path / "other", "localhost", 1, 2).consortium()
    invented = provision.create_site(tmp_path / "invented", "z").card()
    for change in ({"authority": other_hub.authority}, {"sites": (*honest.sites, invented)}):
        with pytest.raises(EsnfedError, match="another fingerprint"):
            provision.join(site, honest.model_copy(update=change), honest.fingerprint)
    with pytest.raises(EsnfedError, match="does not hold a's own keys"):
        provision.join(site, honest.model_copy(update={"sites": honest.sites[1:]}), honest.fingerprint)
    with pytest.raises(EsnfedError, match="but this one has 16"):
        provision.join(site, honest, honest.fingerprint[:16])
    assert site.consortium() == honest


def test_a_name_or_key_is_on_the_roster_once(kits, tmp_path):
    hub, site = kits
    before = hub.consortium()
    provision.add_sites(hub, [site.card()])
    twin = provision.create_site(tmp_path / "twin", "a").card()
    for card in (twin, twin.model_copy(update={"name": "z", "node_key": site.card().node_key})):
        with pytest.raises(EsnfedError, match="revoke a first"):
            provision.add_sites(hub, [card])
    with pytest.raises(EsnfedError, match="not on the roster"):
        provision.revoke_site(hub, "z")
    assert hub.consortium() == before


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda folder: provision.create_site(folder, "../up"), "cannot name a site"),
        (
            lambda folder: provision.create_trial(folder, {"../up": Policy()}, "hub", 1, 2),
            "cannot name a site",
        ),
        (lambda folder: provision.create_hub(folder, "https://hub:9092", 1, 2), "Leave out the scheme"),
        (lambda folder: provision.create_hub(folder, "hub", 1, 1), "must differ"),
        (lambda folder: provision.create_hub(folder, "hub", 70_000, 1), "65535"),
        (lambda folder: serve_hub(HubKit(folder)), "not a hub's folder"),
        (lambda folder: Card.parse({"version": 2, "new": 1}, "card"), "Upgrade"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, attempt, words):
    with pytest.raises(EsnfedError, match=words):
        attempt(tmp_path / "kit")
    assert not list(tmp_path.iterdir())


def test_a_damaged_key_is_named(kits):
    kits[1].node_key_file.write_text("cut short")
    with pytest.raises(EsnfedError, match=r"node\.key is not the key"):
        kits[1].node_key()


@pytest.mark.parametrize("which", ["port", "stream_port"])
def test_a_port_in_use_stops_the_hub_from_starting(kits, which):
    port = getattr(kits[0].consortium(), which)
    with socket.create_server(("127.0.0.1", port)), pytest.raises(EsnfedError, match=f":{port}: Address"):
        serve_hub(kits[0])


def test_a_command_says_when_the_hub_is_not_running(kits):
    with pytest.raises(EsnfedError, match="The hub is not running"):
        wait_for_hub(kits[0], 0)


def test_an_expired_certificate_is_diagnosed_at_both_ends_and_renewal_needs_no_new_roster(kits):
    hub, site = kits
    provision.renew_hub(hub, days=1e-9)
    with pytest.raises(EsnfedError, match=r"expired on .* `esnfed hub renew`"):
        serve_hub(hub)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certificates, "timedelta", lambda days: -certificates.CLOCK_SLACK / 2)
        provision.renew_hub(hub)
    assert_diagnosed(hub, site, "has expired")

    provision.renew_hub(hub)
    pinned = site.consortium()
    assert hub.consortium() == pinned
    tls = ssl.create_default_context(cadata=pinned.authority)
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    with serving_tls(hub), socket.create_connection((pinned.host, pinned.port)) as connection:
        tls.wrap_socket(connection, server_hostname=pinned.host).close()


def test_a_wrong_host_name_is_diagnosed(kits):
    hub, site = kits
    provision.renew_hub(hub, host="hub.example.org")
    assert_diagnosed(hub, site, "is for another")


def test_a_hub_under_another_authority_is_diagnosed(kits, tmp_path):
    hub, site = kits
    impostor = provision.create_hub(tmp_path / "impostor", "127.0.0.1", hub.consortium().port, 1)
    assert_diagnosed(impostor, site, "not from the authority in this site's roster")
