"""The downloaders, against a TLS server on loopback that speaks the publishers' formats."""

import io
import ipaddress
import ssl
import threading
import zipfile
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from esnfed_core import datasets
from esnfed_core.errors import EsnfedError

PAGES = {
    "/fred?id=OLD": b"DATE,OLD\n2024-01-12,1.50\n2024-01-15,.\n2024-01-16,1.70\n2024-01-17,1.60\n",
    "/fred?id=NEW": b"observation_date,NEW\n2024-01-12,1.5\n2024-01-15,\n2024-01-16,1.7\n2024-01-17,1.6\n",
    "/fred?id=VIX": b"observation_date,VIX\n2024-01-11,9\n2024-01-12,10\n2024-01-15,11\n2024-01-17,12\n",
    "/fred?id=CUT": b"observation_date,CUT\n2024-01-12,1.5\n2024-01-16,1.7\n2024-01-17,1",
    "/fred?id=PAGE": b"<!DOCTYPE html>\n<html><title>Error</title></html>\n",
}


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.pages.get(self.path, b"")
        self.send_response(302 if self.path.endswith("MOVED") else 200 if body else 404)
        self.send_header("Location", f"http://127.0.0.1:{self.server.server_port}/fred?id=NEW")
        self.send_header("Content-Length", str(len(body) + 5 * self.path.endswith("CUT")))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=publisher")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)


@pytest.fixture
def server(tmp_path, monkeypatch):
    write_certificate(tmp_path / "publisher.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "publisher.pem"))
    monkeypatch.setenv("no_proxy", "*")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "publisher.pem")
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.pages, server.requests = dict(PAGES), []
        server.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fred(server, tmp_path):
    return {"url": f"{server.url}/fred", "cache_dir": tmp_path / "cache"}


@pytest.mark.parametrize("series", ["OLD", "NEW"])
def test_both_of_freds_formats_give_the_series_once(server, fred, series):
    assert datasets.load_fred(series, raw=True, **fred).tolist() == [1.5, 1.7, 1.6]
    u, y = datasets.load_fred(series, normalize=False, **fred)
    assert (u.tolist(), y.tolist(), len(server.requests)) == ([[1.5], [1.7]], [[1.7], [1.6]], 1)


def test_the_ted_spread_is_a_download(server, fred):
    server.pages["/fred?id=TEDRATE"] = PAGES["/fred?id=NEW"].replace(b"NEW", b"TEDRATE")
    assert datasets.load_ted_spread(raw=True, **fred).tolist() == [1.5, 1.7, 1.6]
    assert datasets.ted_spread_frame(**fred).row(0, named=True) == {"date": date(2024, 1, 12), "spread": 1.5}


def test_a_refresh_replaces_the_cache_only_if_it_succeeds(server, fred):
    datasets.load_fred("NEW", **fred)
    server.pages["/fred?id=NEW"] += b"2024-01-18,2.0\n"
    assert len(datasets.load_fred("NEW", raw=True, refresh=True, **fred)) == 4
    server.pages["/fred?id=NEW"] = PAGES["/fred?id=PAGE"]
    with pytest.raises(EsnfedError):
        datasets.load_fred("NEW", refresh=True, **fred)
    assert len(datasets.load_fred("NEW", raw=True, **fred)) == 4


def test_several_series_are_aligned_on_their_dates(fred):
    assert datasets.load_fred_matrix(["OLD", "VIX"], raw=True, **fred).tolist() == [[1.5, 10], [1.6, 12]]
    u, y = datasets.load_fred_matrix(["OLD", "VIX"], target="VIX", normalize=False, **fred)
    assert (u.tolist(), y.tolist()) == ([[1.5, 10]], [[12]])


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ("ABSENT", "404"),
        ("CUT", "cut short"),
        ("PAGE", "did not send the series"),
        ("MOVED", "without TLS"),
        ("../NEW", "letters and digits"),
    ],
)
def test_a_failed_download_leaves_no_cache(fred, series, message):
    with pytest.raises(EsnfedError, match=message):
        datasets.load_fred(series, **fred)
    assert not fred["cache_dir"].exists()


def test_an_unknown_certificate_is_refused(server, fred, tmp_path):
    write_certificate(tmp_path / "publisher.pem")
    with pytest.raises(EsnfedError, match="CERTIFICATE_VERIFY_FAILED"):
        datasets.load_fred("NEW", **fred)
    assert not server.requests


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_har_is_read_from_its_nested_archive_and_cached(server, tmp_path):
    windows, members = np.random.default_rng(0).normal(size=(2, 3, 128, 9)), {}
    channels = [f"{sensor}_{axis}" for sensor in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
    for part, X in zip(("train", "test"), windows, strict=True):
        folder = f"UCI HAR Dataset/{part}"
        members |= {f"{folder}/y_{part}.txt": "5\n1\n6\n", f"{folder}/subject_{part}.txt": "1\n1\n30\n"}
        for at, channel in enumerate(channels):
            lines = ("".join(f"{value:16.7e}" for value in window) for window in X[:, :, at])
            members[f"{folder}/Inertial Signals/{channel}_{part}.txt"] = "\r\n".join(lines)
    options = {"url": f"{server.url}/har.zip", "cache_dir": tmp_path / "cache"}
    server.pages["/har.zip"] = zipped({"README.txt": "Moved"})
    with pytest.raises(EsnfedError, match="not the HAR archive"):
        datasets.load_har(**options)
    server.pages["/har.zip"] = zipped({"UCI HAR Dataset.zip": zipped(members)})
    for har in (datasets.load_har(**options), datasets.load_har(**options)):
        np.testing.assert_allclose([har.X_train, har.X_test], windows, atol=1e-6)
        assert (har.y_test.tolist(), har.groups_train.tolist()) == ([4, 0, 5], [1, 1, 30])
    assert len(server.requests) == 2
