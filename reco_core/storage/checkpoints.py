"""Orbax checkpoints of a run in progress."""

import dataclasses
import json
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from reco_core.errors import UserError
from reco_core.models.base import Arrays
from reco_core.ops import mesh
from reco_core.storage import files
from reco_core.storage.workdir import CHECKPOINTS, Workdir
from reco_core.training.fit import Progress
from reco_core.training.step import State

_TRAINING_PER_SAVING = 30
"""After a save, train this many times as long as it took before the next one."""
_PROGRESS = "progress.json"


class Checkpoints:
    """Saves after the first epoch, and then as often as costs about 3% of the time.

    A checkpoint counts once its `progress.json` exists, and only then is the one before deleted.
    """

    def __init__(self, workdir: Workdir, stages: int, publish: Callable[[Arrays], None]) -> None:
        """`publish` is given each new best model of the last stage, to recommend from meanwhile."""
        self._workdir, self._stages, self._publish = workdir, stages, publish
        self._root = workdir.path / CHECKPOINTS
        self._published: Arrays = None
        self._due = time.monotonic() + 60
        self._latest = max(
            (int(p.parent.name) for p in self._root.glob(f"*/{_PROGRESS}")), default=0
        )

    def progress(self) -> Progress | None:
        if not self._latest:
            return None
        try:
            return Progress(**json.loads((self._folder(self._latest) / _PROGRESS).read_text()))
        except (OSError, TypeError, ValueError) as error:
            raise self._damaged() from error

    def restore(self, state: State, best: Arrays) -> tuple[State, Arrays]:
        leaves, structure = jax.tree.flatten((state, best))
        try:
            stored = ocp.StandardCheckpointer().restore(
                self._folder(self._latest) / "arrays", _numbered(leaves)
            )
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise self._damaged() from error
        restored = [stored.get(str(i), leaf) for i, leaf in enumerate(leaves)]
        if any(np.shape(a) != np.shape(b) for a, b in zip(restored, leaves, strict=True)):
            raise self._damaged()
        return jax.tree.unflatten(structure, restored)

    def after_steps(self, progress: Progress, state: State, best: Arrays) -> None:
        servable = progress.stage == self._stages - 1 and progress.epoch > 0
        first = progress.epoch == 1 and not progress.steps
        if first or time.monotonic() >= self._due:
            started = time.monotonic()
            self._save(progress, state, best)
            if servable and best is not self._published:
                self._publish(best)
                self._published = best
            self._due = started + (time.monotonic() - started) * _TRAINING_PER_SAVING
        if not progress.steps:
            self._workdir.write_log(progress.log)

    def _save(self, progress: Progress, state: State, best: Arrays) -> None:
        folder = self._folder(self._latest + 1)
        leaves = _numbered(jax.tree.leaves((mesh.fetch(state), best)))
        with files.writing(self._root):
            if folder.exists():
                folder.rmtree()
            try:
                ocp.Checkpointer(ocp.StandardCheckpointHandler()).save(folder / "arrays", leaves)
            except ValueError as error:  # TensorStore's word for a full disk.
                raise OSError(str(error).partition("[")[0].strip()) from error
            files.write_text(folder / _PROGRESS, json.dumps(dataclasses.asdict(progress)))
            self._latest += 1
            for other in self._root.iterdir():
                if other.name != folder.name:
                    other.rmtree()

    def _folder(self, number: int) -> epath.Path:
        return (self._root / str(number)).resolve()

    def _damaged(self) -> UserError:
        return UserError(f"{self._root} is damaged; delete that folder to train from the start")


def _numbered(leaves: list[Any]) -> dict[str, np.ndarray]:
    """Orbax stores no empty array."""
    return {str(i): np.asarray(leaf) for i, leaf in enumerate(leaves) if np.size(leaf)}
