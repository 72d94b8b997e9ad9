"""Sites behind a company's proxy, and calls that must go nowhere but to the hub."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import httpx
import pytest
from flwr.proto.control_pb2 import ListNodesRequest

from esnfed_client.guards.policy import Policy
from esnfed_client.stream import answer_stream
from esnfed_deploy.adapter.clients import ControlClient
from esnfed_deploy.provision import create_trial, renew_hub
from esnfed_protocols.proxy import proxy_for
from esnfed_server.transport.stream import StreamTransport
from support.consortium import NAMES, Running, assert_same_as_local, make_job, wait_until
from support.networks import Proxy, enter_namespace


def only(**variables):
    others = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return mock.patch.dict(os.environ, others | variables, clear=True)


@pytest.mark.parametrize(
    ("variables", "host", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, "hub.test", "http://proxy.test:3128"),
        ({"https_proxy": "http://a:b@proxy.test", "all_proxy": "other"}, "hub.test", "http://a:b@proxy.test"),
        ({"ALL_PROXY": "proxy.test:1"}, "hub.test", "http://proxy.test:1"),
        ({"https_proxy": "proxy.test", "NO_PROXY": "other, .test"}, "hub.test", None),
        ({"http_proxy": "proxy.test", "grpc_proxy": "proxy.test"}, "hub.test", None),
        ({"https_proxy": "proxy.test"}, "localhost", None),
    ],
)
def test_the_proxy_is_found_as_people_set_it(variables, host, proxy):
    with only(**variables):
        assert proxy_for(host) == proxy


@pytest.mark.slow
def test_a_large_upload_gets_through_a_slow_proxy(request, tmp_path):
    if not enter_namespace(request):
        return
    hub, sites = create_trial(tmp_path, {"a": Policy()}, "hub.test", 9092, 9093)
    renew_hub(hub, listen="127.0.0.1")
    upload = os.urandom(int(os.environ.get("MB", 6)) << 20)
    with (
        ThreadPoolExecutor(1) as pool,
        closing(Proxy(3128)) as proxy,
        closing(StreamTransport(hub, hub.consortium())) as transport,
        only(https_proxy=f"{proxy.HOST}:3128"),
    ):
        proxy.bytes_per_second = 1e6 / 8
        transport.admit_only("a")
        pool.submit(answer_stream, sites["a"], transport.invitation("a"), lambda request: upload)
        wait_until(transport.connected)
        assert dict(transport.exchange({"a": b""}, 120)).get("a") == upload


@pytest.mark.slow
def test_sites_reach_both_of_the_hubs_ports_through_a_proxy(request, tmp_path):
    if not enter_namespace(request):
        return
    job, three = make_job(), NAMES[:3]
    with (
        closing(Proxy(3128)) as proxy,
        only(HTTPS_PROXY=f"{proxy.HOST}:3128"),
        Running(tmp_path, three, host="hub.test") as running,
    ):
        renew_hub(running.hub, listen="127.0.0.1")
        running.bring_up().train(job, tmp_path)
    hub = running.hub.consortium()
    assert proxy.asked_for == {f"hub.test:{hub.port}", f"hub.test:{hub.stream_port}"}
    assert_same_as_local(tmp_path, job, three)


def test_a_loopback_call_reads_no_proxy_setting_and_follows_no_redirect(monkeypatch):
    paths = []

    class Redirecting(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    monkeypatch.setenv("all_proxy", "unknown-scheme://127.0.0.1:1")
    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with (
            ControlClient(f"127.0.0.1:{server.server_port}/secret") as client,
            pytest.raises(httpx.HTTPStatusError, match="307"),
        ):
            client.ListNodes(ListNodesRequest())
        server.shutdown()
    assert paths == ["/v1/control/list-nodes"]
