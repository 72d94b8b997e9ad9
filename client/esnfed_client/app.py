"""The Flower ClientApp.

Its node config names the site's `kit` folder and `data` file, and may name a `policy` file and a `state`
folder other than the kit's. Nothing is taken from the run config, which the hub writes.
"""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from esnfed_client.guards.policy import Policy
from esnfed_client.kit import SiteKit
from esnfed_client.reporting import start_report
from esnfed_client.site import Site
from esnfed_client.stream import answer_stream
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_protocols.envelope import Envelope

log = logging.getLogger(__name__)
app = ClientApp()

# The site that is serving a stream, by run. It outlives a broken stream, but never this process: the context
# is saved only when a message ends, so after a crash it would be an old state that could reuse a mask.
_streaming: dict[int, Site] = {}
# The site that answered the last message, for its table and features alone: its runs come from the context.
_answering: dict[str, Site] = {}


@app.query("request")
def on_request(message: Message, context: Context) -> Message:
    """A stock SuperNode starts a new process for each message, so an open run lives in the context."""

    def handle(request: bytes) -> bytes:
        site = open_site(context)
        no_open_run = site.snapshot()
        terms = repr((context.node_config, site.policy, site.identity.roster.fingerprint))
        if terms not in _answering:
            _answering.clear()
        site = _answering.setdefault(terms, site)
        saved = context.state.pop("site", {"snapshot": no_open_run})["snapshot"]
        assert isinstance(saved, bytes)
        site.restore(saved)
        reply = site.handle(request, repeatable=False)
        if (snapshot := site.snapshot()) != no_open_run:
            context.state["site"] = ConfigRecord({"snapshot": snapshot})
        return reply

    return _reply(message, handle)


@app.query("invitation")
def on_invitation(message: Message, context: Context) -> Message:
    def join_stream(certificate: bytes) -> bytes:
        if context.run_id not in _streaming:
            _streaming.clear()
            _streaming[context.run_id] = open_site(context)
        kit = SiteKit(Path(str(context.node_config["kit"])))
        answer_stream(kit, certificate, _streaming[context.run_id].handle)
        return b""

    return _reply(message, join_stream)


def open_site(context: Context) -> Site:
    config = {key: Path(str(value)) for key, value in context.node_config.items()}
    if not {"kit", "data"} <= config.keys():
        raise Refusal("has no kit or no data in its node config.")
    kit = SiteKit(config["kit"])
    data, policy_file = config["data"], config.get("policy", kit.policy_file)
    policy, identity = Policy.load(policy_file), kit.identity()
    report = partial(start_report, identity.name, data, policy_file)
    return Site(identity, data, policy, config.get("state", kit.folder), on_delivery=report)


def _reply(message: Message, work: Callable[[bytes], bytes]) -> Message:
    """Never raises, because Flower would send the exception's text to the hub."""
    try:
        envelope = Envelope(work(Envelope.unpack(message.content).payload))
    except Refusal as refusal:
        log.warning("This site %s", refusal)
        envelope = Envelope(problem=str(refusal))
    except Exception as error:
        log.error("Cannot take part: %s", error, exc_info=not isinstance(error, EsnfedError))
        envelope = Envelope(problem="cannot take part. Its own log says why.")
    return Message(envelope.pack(), reply_to=message)
