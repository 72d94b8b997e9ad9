"""Sites behind a company's proxy, and calls that must go nowhere but to the hub."""

import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import httpx
import pytest
from flwr.proto.control_pb2 import ListNodesRequest

from esnfed_deploy.adapter.clients import ControlClient
from esnfed_deploy.provision import renew_hub
from support.consortium import NAMES, Running, assert_same_as_local, make_job, proxy_environment
from support.networks import Proxy, enter_namespace


@pytest.mark.slow
def test_sites_reach_both_of_the_hubs_ports_through_a_proxy(request, tmp_path):
    if not enter_namespace(request):
        return
    job, three = make_job(), NAMES[:3]
    with (
        closing(Proxy(3128)) as proxy,
        mock.patch.dict(os.environ, proxy_environment(f"http://{proxy.HOST}:3128"), clear=True),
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
