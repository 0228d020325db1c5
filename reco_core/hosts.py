"""Several processes that run one program: starting them, and keeping them in agreement.

Every process makes the same calls in the same sequence, from its main thread. With one process
nothing here costs anything.
"""

import contextlib
import contextvars
import json
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from reco_core.errors import UserError
from reco_core.settings import Cluster

_MESSAGE_BYTES = 4096
_ERROR_CHARACTERS = 600

_sigterm = threading.Event()
_aside = contextvars.ContextVar("aside", default=False)
"""Whether the leader is doing something that the other processes are not."""


class Stopped(SystemExit):
    """The exit that SIGTERM asked for, made once the run is safe."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def start(cluster: Cluster) -> None:
    """Joins the other processes, if asked to. Call it before JAX has used any device."""
    if not cluster.requested:
        return
    # That service would swallow SIGTERM outside the fit loop too.
    jax.config.update("jax_enable_preemption_service", False)
    options: dict[str, Any] = {}
    if not cluster.distributed:
        options["cluster_detection_method"] = "deactivate"
    if cluster.coordinator and cluster.coordinator.startswith(("127.", "localhost:", "[::1]:")):
        options["coordinator_bind_address"] = cluster.coordinator
    try:
        jax.distributed.initialize(
            cluster.coordinator,
            cluster.num_processes,
            cluster.process_id,
            heartbeat_timeout_seconds=cluster.host_timeout,
            **options,
        )
    except ValueError as error:
        raise UserError(
            f"--distributed found no cluster ({str(error).rstrip('.')}); "
            "give --coordinator, --num_processes and --process_id instead"
        ) from error
    wait()  # The devices' first connection has a short timeout, so make it while all are here.


def is_leader() -> bool:
    """Whether this is the one process that writes files and prints."""
    return jax.process_index() == 0


def alone() -> bool:
    """Whether no other process is making the same calls."""
    return jax.process_count() == 1 or _aside.get()


def gather(value: Any) -> list[Any]:
    """Each process's small JSON value, the leader's first."""
    if alone():
        return [value]
    messages = _exchange({"value": value})
    for number, message in enumerate(messages):
        if "error" in message:
            raise UserError(f"process {number}: {message['error']}" if number else message["error"])
    return [message["value"] for message in messages]


def wait() -> None:
    """Returns once every process has got here."""
    gather(None)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for all at the end of a block that uses no device. One's `UserError` is everyone's."""
    try:
        yield
    except UserError as error:
        if not alone():
            _exchange({"error": str(error)[:_ERROR_CHARACTERS]})
        raise
    wait()


def on_leader(function: Callable[[], Any]) -> Any:
    """Gives everyone the small JSON result, or the `UserError`, of a call that the leader makes.

    The function runs in one process, so it may write files but must use no device.
    """
    context = contextvars.copy_context()
    context.run(_aside.set, True)
    with together():
        result = context.run(function) if is_leader() else None
    return gather(result)[0]


@contextlib.contextmanager
def deferring_sigterm() -> Iterator[None]:
    """SIGTERM only sets `stop_requested` in this block, and raises `Stopped` at its end.

    A program that handles SIGTERM itself is left alone.
    """
    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, lambda *_: _sigterm.set())
    try:
        yield
        if stop_requested():
            raise Stopped
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _sigterm.clear()


def stop_requested() -> bool:
    """Whether any process has had a SIGTERM."""
    return any(gather(_sigterm.is_set()))


def _exchange(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Every message has one size, so a process that has failed can answer any of them."""
    encoded = json.dumps(message, ensure_ascii=False).encode(errors="replace")
    assert len(encoded) <= _MESSAGE_BYTES
    own = np.frombuffer(encoded.ljust(_MESSAGE_BYTES), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(own)]
