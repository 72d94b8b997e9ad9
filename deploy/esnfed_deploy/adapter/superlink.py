"""Flower's SuperLink, as an ASGI application whose sockets, nodes and ServerApp processes we supply."""

import logging
import os
from collections.abc import Collection
from http import HTTPStatus

from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, Status, SubStatus
from flwr.supercore.error import ApiErrorCode
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.router import router as fleet_router
from flwr.superlink.servicer.control import control_handlers
from starlette.middleware import Middleware
from starlette.types import Scope

from esnfed_deploy.adapter import callers
from esnfed_deploy.adapter.control import FlowerRun
from esnfed_deploy.adapter.state import State
from esnfed_deploy.presence import Calls

FLEET_PATHS = frozenset(route.path for route in fleet_router.routes)  # type: ignore[attr-defined]


def _is_news(record: logging.LogRecord) -> bool:
    """Invitations are answered as the stream ends, so their last calls often find the run already over."""
    late = (ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, ApiErrorCode.RUNTIME_AUTHENTICATION_FAILED)
    return not any(f"[ApiError:{code}]" in record.getMessage() for code in late)


class SuperLink:
    """Its state is in memory: no message reaches the disk, and the roster file alone says who may log in."""

    def __init__(self) -> None:
        os.environ.pop("FLWR_DATABASE", None)
        logging.getLogger("flwr").addFilter(_is_news)
        # `esnfed train` learns of a run's end from its log, which Flower looks at only twice a second.
        control_handlers.LOG_STREAM_INTERVAL = 0.05  # type: ignore[attr-defined]
        self.calls = Calls()
        self.app = create_app()
        self.app.state.enable_supernode_auth = True
        factory = self.app.state.linkstate_factory
        self._state = State(factory.federation_manager, factory.objectstore_factory.store())
        factory.state_instance = self._state
        self.app.user_middleware.append(Middleware(callers.replies_only, self._state))

    def refusal_of(self, scope: Scope) -> HTTPStatus | None:
        """Why a call to the Fleet API may not go on, if it may not."""
        return callers.refusal_of(scope, self._state, self.calls)

    def suspend(self) -> None:
        """Log every node out, and keep them waiting until `register_only` says who is welcome."""
        self._state.suspended = True
        for node_id in list(self._state.nodes):
            self._state.deactivate_node(node_id)

    def register_only(self, public_keys: Collection[bytes]) -> None:
        state = self._state
        with state.lock:
            registered = state.node_public_key_to_node_id
            for key in registered.keys() - public_keys:
                state.delete_node(NOOP_FLWR_AID, registered.pop(key))
            for key in public_keys - registered.keys():
                state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, heartbeat_interval=0)
        state.suspended = False

    def claim_run(self) -> tuple[int, str] | None:
        """The task id and token of the run that has waited longest."""
        for task in self._state.get_tasks(statuses=[Status.PENDING], order_by="pending_at"):
            if token := self._state.claim_task(task.task_id):
                return task.task_id, token
        return None

    def run_of(self, task_id: int) -> FlowerRun:
        (task,) = self._state.get_tasks(task_ids=[task_id])
        (run,) = self._state.get_run_info(run_ids=[task.run_id])
        return FlowerRun.of(run)

    def is_finished(self, task_id: int) -> bool:
        return bool(self._state.get_tasks(task_ids=[task_id], statuses=[Status.FINISHED]))

    def release(self, task_id: int, reason: str) -> None:
        """Drop a run's messages once its process is gone. An unfinished run fails for this reason."""
        self._state.finish_task(task_id, SubStatus.FAILED, reason)
        for task in self._state.get_tasks(task_ids=[task_id]):
            self._state.cleanup_run(task.run_id)
