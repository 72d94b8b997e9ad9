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
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from esnfed_client.guards.policy import Policy
from esnfed_client.site import Site
from esnfed_protocols.envelope import Envelope
from esnfed_protocols.roster import Identity, Roster
from esnfed_simulations.engine import DATA_FILE

SET_UP, COLLECT = "query.set_up", "query.collect"

app = ClientApp()
# The sites that this worker has met, with their harvested states.
_sites: dict[int, Site] = {}


def site_content(identity: Identity, policy: Policy, table: bytes, folder: Path) -> RecordDict:
    """What a SET_UP message holds."""
    key = identity.signing_key.private_bytes_raw()
    own = ConfigRecord(
        {"name": identity.name, "key": key, "policy": policy.model_dump_json(), "table": table}
    )
    roster = ConfigRecord(dict(identity.roster.keys))
    return RecordDict({"own": own, "roster": roster, "folder": _files_in(folder)})


def _files_in(folder: Path) -> ConfigRecord:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != DATA_FILE)
    return ConfigRecord({str(path.relative_to(folder)): path.read_bytes() for path in files})


def blobs(record: ConfigRecord) -> dict[str, bytes]:
    return {name: value for name, value in record.items() if isinstance(value, bytes)}


@app.query("set_up")
def set_up(message: Message, context: Context) -> Message:
    context.state.update(message.content, run=ConfigRecord())
    return Message(RecordDict(), reply_to=message)


@app.query("request")
def request(message: Message, context: Context) -> Message:
    state = context.state.config_records
    if context.node_id not in _sites:
        _sites[context.node_id] = _open_site(state["own"], state["roster"])
    site = _sites[context.node_id]
    if snapshot := blobs(state["run"]).get("snapshot"):
        site.restore(snapshot)
    site.folder.mkdir(mode=0o700)
    try:
        for name, content in blobs(state["folder"]).items():
            (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (site.folder / name).write_bytes(content)
        reply = site.handle(Envelope.unpack(message.content).payload, repeatable=False)
        state["folder"] = _files_in(site.folder)
    finally:
        shutil.rmtree(site.folder)
    state["run"] = ConfigRecord({"snapshot": site.snapshot()})
    return Message(Envelope(reply).pack(), reply_to=message)


@app.query("collect")
def collect(message: Message, context: Context) -> Message:
    return Message(RecordDict({"folder": context.state["folder"]}), reply_to=message)


def _open_site(own: ConfigRecord, roster: ConfigRecord) -> Site:
    key = Ed25519PrivateKey.from_private_bytes(blobs(own)["key"])
    identity = Identity(str(own["name"]), key, Roster(blobs(roster)))
    folder = Path(tempfile.gettempdir(), f"esnfed-{secrets.token_hex(8)}")
    table = pl.read_parquet(blobs(own)["table"])
    return Site(identity, table, Policy.model_validate_json(str(own["policy"])), folder)
