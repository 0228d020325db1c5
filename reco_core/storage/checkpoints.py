"""Orbax checkpoints of a run in progress. Each process writes and reads its own devices' share."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Callable
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from reco_core import hosts
from reco_core.errors import UserError, notices
from reco_core.models.base import Arrays
from reco_core.ops import mesh
from reco_core.storage import files
from reco_core.storage.workdir import CHECKPOINTS, Workdir
from reco_core.training.fit import Progress, require_finite
from reco_core.training.step import State

_FIRST_SECONDS = 60
_TRAINING_PER_SAVING = 30
"""After a save, train this many times as long as it took before the next one."""
_PROGRESS = "progress.json"


class Checkpoints:
    """Saves after the first epoch, then as often as costs about 3% of the time, and on SIGTERM.

    A checkpoint counts once its `progress.json` exists, and only then is the one before deleted.
    """

    def __init__(self, workdir: Workdir, stages: int, publish: Callable[[Arrays], None]) -> None:
        """`publish` is given each new best model of the last stage, to recommend from meanwhile."""
        self._workdir, self._stages, self._publish = workdir, stages, publish
        self._root = workdir.path / CHECKPOINTS
        if not files.is_remote(self._root):
            self._root = self._root.resolve()
        self._published: tuple[int, int] | None = None
        self._due = time.monotonic() + _FIRST_SECONDS
        self._latest: int = hosts.on_leader(self._find_latest)

    def progress(self) -> Progress | None:
        if not self._latest:
            return None
        try:
            return Progress(**self._record()["progress"])
        except (OSError, LookupError, TypeError, ValueError) as error:
            raise self._damaged() from error

    def restore(self, state: State, best: Arrays) -> tuple[State, Arrays]:
        """Tables were saved with the padding of their device count, and are given this one's."""
        if self._record().get("shapes") != _shapes((state, best)):
            raise self._damaged()
        leaves, structure = jax.tree.flatten((state, best))
        wanted = {
            name: ocp.ArrayRestoreArgs(sharding=a.sharding, global_shape=a.shape, strict=False)
            for name, a in _numbered(leaves).items()
        }
        try:
            stored = _checkpointer().restore(
                self._folder(self._latest) / "arrays", ocp.args.PyTreeRestore(restore_args=wanted)
            )
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise self._damaged() from error
        restored = [stored[str(i)] if leaf.size else leaf for i, leaf in enumerate(leaves)]
        return jax.tree.unflatten(structure, restored)

    def after_steps(self, progress: Progress, state: State, best: Arrays) -> None:
        if not progress.steps:
            self._workdir.write_log(progress.log)
        first = progress.epoch == 1 and not progress.steps
        due, stopping = hosts.gather(time.monotonic() >= self._due)[0], hosts.stop_requested()
        if not (first or due or stopping):
            return
        started = time.monotonic()
        require_finite(state, progress)
        self._workdir.require_claim()
        self._save(progress, (state, best))
        version = progress.stage, progress.epoch - progress.epochs_since_best
        if progress.stage == self._stages - 1 and progress.epoch and version != self._published:
            self._publish(best)
            self._published = version
        self._due = started + (time.monotonic() - started) * _TRAINING_PER_SAVING
        if stopping:
            notices.warning("Stopped and saved at %s; the same command resumes.", progress.position)
            raise hosts.Stopped

    def _save(self, progress: Progress, arrays: Arrays) -> None:
        folder = self._folder(self._latest + 1)
        hosts.on_leader(self._delete_others)
        with files.writing(self._root):
            try:
                _checkpointer().save(folder / "arrays", _numbered(jax.tree.leaves(arrays)))
            except ValueError as error:  # TensorStore's word for a full disk.
                raise OSError(str(error).partition("[")[0].strip()) from error
        record = {"progress": dataclasses.asdict(progress), "shapes": _shapes(arrays)}
        files.write_text(folder / _PROGRESS, json.dumps(record))
        self._latest += 1
        hosts.on_leader(self._delete_others)

    def _folders(self) -> list[epath.Path]:
        with files.writing(self._root), contextlib.suppress(FileNotFoundError):
            return [path for path in self._root.iterdir() if path.name.isdecimal()]
        return []

    def _find_latest(self) -> int:
        whole = (folder for folder in self._folders() if (folder / _PROGRESS).exists())
        return max((int(folder.name) for folder in whole), default=0)

    def _delete_others(self) -> None:
        with files.writing(self._root):
            for folder in self._folders():
                if int(folder.name) != self._latest:
                    folder.rmtree()

    def _record(self) -> dict[str, Any]:
        return json.loads((self._folder(self._latest) / _PROGRESS).read_text())

    def _folder(self, number: int) -> epath.Path:
        return self._root / str(number)

    def _damaged(self) -> UserError:
        return UserError(f"{self._root} is damaged; delete that folder to train from the start")


def _checkpointer() -> ocp.Checkpointer:
    """Sharing out the small arrays that every device has would compile a slice for each."""
    arrays = ocp.type_handlers.ArrayHandler(use_replica_parallel=False)
    handlers = ocp.type_handlers.create_type_handler_registry((jax.Array, arrays))
    handler = ocp.PyTreeCheckpointHandler(type_handler_registry=handlers, use_compression=False)
    return ocp.Checkpointer(handler)


def _shapes(arrays: Arrays) -> list[list[int]]:
    """Without padding, so the same on any number of devices."""
    return [list(leaf.shape) for leaf in jax.tree.leaves(jax.eval_shape(mesh.unpad, arrays))]


def _numbered(leaves: list[jax.Array]) -> dict[str, jax.Array]:
    """Orbax stores no empty array."""
    return {str(i): leaf for i, leaf in enumerate(leaves) if leaf.size}
