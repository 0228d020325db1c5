"""Settings of the whole process. The commands own theirs; importing the library changes none."""

import atexit
import contextlib
import gc
import logging
import os
import runpy
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import platformdirs

from reco_core.errors import UserError, notices
from reco_core.settings import Cluster

_GRACE_SECONDS = 10
"""How long a process that has failed waits for the others to fail alike."""


def prepare() -> None:
    """Keeps compiled programs between commands, unless the user has chosen otherwise."""
    cache = platformdirs.user_cache_path("dpvp-gloie-jax") / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # After a kill or on a full disk, JAX just compiles again.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # Imports and tracing make many objects that last, and sweeping them takes much of a short run.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)


def load_plugin(path: str) -> None:
    if not Path(path).is_file():
        raise UserError(f"--plugin={path}: no such file; check the path")
    runpy.run_path(path, run_name=Path(path).stem)


@contextlib.contextmanager
def joined(cluster: Cluster) -> Iterator[None]:
    """Runs the block as one of the cluster's processes. Only the leader speaks, while all is well.

    A process that fails alone exits at once, as the others may be waiting for it on a device.
    """
    if not cluster.requested:
        yield
        return
    import jax

    from reco_core import hosts

    results = os.dup(sys.stdout.fileno())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Gloo greets on it.
    hosts.start(cluster)
    if hosts.is_leader():
        sys.stdout = os.fdopen(results, "w", encoding=sys.stdout.encoding)
        notices.info("%d processes, %d devices.", jax.process_count(), jax.device_count())
    else:
        notices.setLevel(logging.CRITICAL)
    speaker = f"error: process {jax.process_index()}"
    try:
        yield
        sys.stdout.flush()
        hosts.wait()
    except UserError as error:
        leader = hosts.is_leader()
        alone = threading.Timer(_GRACE_SECONDS, _abandon, [f"{speaker}: {error}"])
        alone.start()
        jax.distributed.shutdown()
        alone.cancel()
        if leader:
            raise
        sys.exit(1)
    except (BrokenPipeError, KeyboardInterrupt):
        _abandon(f"{speaker} was interrupted; run the same command again to resume")
    except Exception as error:
        if "gloo" in str(error).lower() or "UNAVAILABLE" in str(error):
            cause = str(error).partition("\n")[0][-200:]
            _abandon(
                f"{speaker} lost contact with another process ({cause}); "
                "see that one's output, and run the same command again to resume"
            )
        _abandon(f"{speaker}: {traceback.format_exc()}")


def _abandon(message: str) -> NoReturn:
    """A normal exit would wait for the other processes."""
    print(message, file=sys.stderr, flush=True)
    os._exit(1)
