"""The simulation's ClientApp.

Any worker on any machine may get a site's next message, and they share no disk. So a site's keys, table
and folder live in its Flower context, which follows it from worker to worker.
"""

import secrets
import shutil
import tempfile
from pathlib import Path

import polars as pl
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp
from pydantic import TypeAdapter

from esnfed_client.guards.policy import Policy
from esnfed_client.site import Site
from esnfed_core.wire import Blob, Wire
from esnfed_protocols import codec
from esnfed_protocols.envelope import Envelope
from esnfed_protocols.roster import Identity, Roster
from esnfed_simulations.engine import DATA_FILE

SET_UP, COLLECT = "query.set_up", "query.collect"

app = ClientApp()
# The sites that this worker has met, with their harvested states.
_sites: dict[int, Site] = {}


class _Folder(Wire):
    files: dict[str, Blob]


class _SetUp(Wire):
    name: str
    key: bytes
    roster: dict[str, bytes]
    allows_absences: bool
    policy: str
    table: Blob
    folder: Blob


_FOLDER, _SET_UP = TypeAdapter(_Folder), TypeAdapter(_SetUp)


def set_up_message(identity: Identity, policy: Policy, table: Path, folder: Path) -> bytes:
    return codec.encode(
        _SetUp(
            name=identity.name,
            key=identity.signing_key.private_bytes_raw(),
            roster=dict(identity.roster.keys),
            allows_absences=identity.roster.allows_absences,
            policy=policy.model_dump_json(),
            table=table.read_bytes(),
            folder=_pack_files(folder),
        )
    )


def unpack_files(content: bytes) -> dict[str, bytes]:
    return codec.decode(content, _FOLDER).files


def _pack_files(folder: Path) -> bytes:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != DATA_FILE)
    return codec.encode(_Folder(files={str(path.relative_to(folder)): path.read_bytes() for path in files}))


@app.query("set_up")
def set_up(message: Message, context: Context) -> Message:
    content = Envelope.unpack(message.content).payload
    folder = codec.decode(content, _SET_UP).folder
    context.state["site"] = ConfigRecord({"set_up": content, "folder": folder, "snapshot": b""})
    return Message(Envelope().pack(), reply_to=message)


@app.query("request")
def request(message: Message, context: Context) -> Message:
    if context.node_id not in _sites:
        _sites[context.node_id] = _open_site(codec.decode(_kept(context, "set_up"), _SET_UP))
    site, state = _sites[context.node_id], context.state.config_records["site"]
    if snapshot := _kept(context, "snapshot"):
        site.restore(snapshot)
    site.folder.mkdir(mode=0o700)
    try:
        for name, content in unpack_files(_kept(context, "folder")).items():
            (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (site.folder / name).write_bytes(content)
        reply = site.handle(Envelope.unpack(message.content).payload, repeatable=False)
        state["folder"] = _pack_files(site.folder)
    finally:
        shutil.rmtree(site.folder)
    state["snapshot"] = site.snapshot()
    return Message(Envelope(reply).pack(), reply_to=message)


@app.query("collect")
def collect(message: Message, context: Context) -> Message:
    return Message(Envelope(_kept(context, "folder")).pack(), reply_to=message)


def _kept(context: Context, name: str) -> bytes:
    content = context.state.config_records["site"][name]
    assert isinstance(content, bytes)
    return content


def _open_site(given: _SetUp) -> Site:
    roster = Roster(given.roster, allows_absences=given.allows_absences)
    identity = Identity(given.name, Ed25519PrivateKey.from_private_bytes(given.key), roster)
    folder = Path(tempfile.gettempdir(), f"esnfed-{secrets.token_hex(8)}")
    return Site(identity, pl.read_parquet(given.table), Policy.model_validate_json(given.policy), folder)
