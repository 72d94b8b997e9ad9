"""The Flower ClientApp.

Its node config names the site's `kit` folder and `data` file, and may name a `policy` file and a `state`
folder other than the kit's. Nothing is taken from the run config, which the hub writes.
"""

import logging
from collections.abc import Callable
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from esnfed_client.kit import SiteKit
from esnfed_client.policy import Policy
from esnfed_client.site import Site
from esnfed_client.stream import answer_stream
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_protocols.envelope import INVITATION, Envelope

log = logging.getLogger(__name__)
app = ClientApp()


@app.query("request")
@app.query("invitation")
def receive(message: Message, context: Context) -> Message:
    return answer(message, context, open_site)


def open_site(context: Context) -> Site:
    config = {key: Path(str(value)) for key, value in context.node_config.items()}
    if not {"kit", "data"} <= config.keys():
        raise Refusal("has no kit or no data in its node config.")
    kit = SiteKit(config["kit"])
    policy = Policy.load(config.get("policy", kit.policy_file))
    return Site(kit.identity(), config["data"], policy, config.get("state", kit.folder))


def answer(message: Message, context: Context, opener: Callable[[Context], Site]) -> Message:
    """Never raises, because Flower would send the exception's text to the hub."""
    try:
        envelope = Envelope(_answer(message, context, opener))
    except Refusal as refusal:
        log.warning("This site %s", refusal)
        envelope = Envelope(problem=str(refusal))
    except Exception as error:
        log.error("Cannot take part: %s", error, exc_info=not isinstance(error, EsnfedError))
        envelope = Envelope(problem="cannot take part. Its own log says why.")
    return Message(envelope.pack(), reply_to=message)


def _answer(message: Message, context: Context, opener: Callable[[Context], Site]) -> bytes:
    envelope = Envelope.unpack(message.content)
    # A stock SuperNode starts a new process for each message, so the run's secrets live in the context.
    site = opener(context)
    if saved := context.state.config_records.get("site"):
        assert isinstance(saved["snapshot"], bytes)
        site.restore(saved["snapshot"])
    try:
        if message.metadata.message_type != INVITATION:
            return site.handle(envelope.payload)
        answer_stream(SiteKit(Path(str(context.node_config["kit"]))), envelope.payload, site.handle)
        return b""
    finally:
        context.state["site"] = ConfigRecord({"snapshot": site.snapshot()})
