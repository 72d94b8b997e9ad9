"""Bad networks and small disks, made inside the test's own sockets and namespaces."""

import fcntl
import math
import os
import random
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

import pytest

INSIDE = "ESNFED_TEST_NAMESPACE"
FAR_HOST = "10.77.0.2"


def enter_namespace(request):
    """True inside private network and mount namespaces. Outside, runs this test inside and is False."""
    if os.environ.get(INSIDE):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return True
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    if sys.platform != "linux" or subprocess.run([*unshare, "ip", "link"], capture_output=True).returncode:
        pytest.skip("needs Linux namespaces and the ip command")
    command = [*unshare, sys.executable, "-m", "pytest", "-q", "-m", "slow", request.node.nodeid]
    inner = subprocess.run(
        command, cwd=request.config.rootpath, env=os.environ | {INSIDE: "1"}, capture_output=True, text=True
    )
    assert "1 passed" in inner.stdout, inner.stdout + inner.stderr
    return False


def far_away(round_trip, loss):
    """Make FAR_HOST this namespace itself, by a slow path that drops packets. Returns the dropped ones."""
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    set_interface, bare_ip_packets = 0x400454CA, 0x1001
    fcntl.ioctl(tunnel, set_interface, struct.pack("16sH", b"far", bare_ip_packets))
    subprocess.run(["ip", "address", "add", "10.77.0.1/24", "dev", "far"], check=True)
    subprocess.run(["ip", "link", "set", "far", "up"], check=True)
    under_way, dropped, dice = SimpleQueue(), [], random.Random(0)

    def take():
        while packet := os.read(tunnel, 1 << 16):
            if dice.random() < loss:
                dropped.append(packet)
            elif packet[0] >> 4 == 4:
                # Swapping source and destination leaves every checksum right.
                swapped = packet[:12] + packet[16:20] + packet[12:16] + packet[20:]
                under_way.put((time.monotonic() + round_trip / 2, swapped))

    def deliver():
        for due, packet in iter(under_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            os.write(tunnel, packet)

    for step in (take, deliver):
        threading.Thread(target=step, daemon=True).start()
    return dropped


class Relay:
    """Passes TCP from 127.0.0.2 to the same ports on 127.0.0.1, until told to cut what is open."""

    HOST = "127.0.0.2"
    bytes_per_second = math.inf

    def __init__(self, *ports):
        self._listeners = [socket.create_server((self.HOST, port)) for port in ports]
        self._open = []
        for listener in self._listeners:
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def cut(self):
        cut, self._open = self._open, []
        self._shut(*cut)

    def close(self):
        self._shut(*self._listeners, *self._open)

    def _accept(self, listener):
        with suppress(OSError):
            while near := listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self._far_port(near)))
                except OSError:
                    near.close()
                    continue
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _far_port(self, near):
        return near.getsockname()[1]

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                time.sleep(len(data) / self.bytes_per_second)
                sink.sendall(data)
        self._shut(source, sink)

    @staticmethod
    def _shut(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class Proxy(Relay):
    """Answers HTTP CONNECT with a tunnel to 127.0.0.1, whichever host is asked for."""

    def __init__(self, port):
        self.asked_for = set()
        super().__init__(port)

    def _far_port(self, near):
        with near.makefile("rb") as request:
            address = request.readline().split()[1].decode()
            while request.readline().strip():
                pass
        self.asked_for.add(address)
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return int(address.rpartition(":")[2])
