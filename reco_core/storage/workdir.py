"""The folder that holds one run. `run.json` is written first and `metrics.json` last."""

import contextlib
import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from flax import traverse_util

from reco_core import hosts
from reco_core.data.orders import Orders
from reco_core.errors import UserError, notices
from reco_core.models.weights import Weights
from reco_core.run import Recipe, Run
from reco_core.settings import RunOptions
from reco_core.storage import arrays, files
from reco_core.task import Task

FORMAT = 1

RUN, ORDERS, WEIGHTS, OUTCOMES = "run.json", "orders.npz", "weights.npz", "outcomes.npz"
LOG, REPORT, METRICS, CHECKPOINTS = "log.jsonl", "report.html", "metrics.json", "checkpoints"
_OURS = (ORDERS, WEIGHTS, OUTCOMES, LOG, REPORT, METRICS, CHECKPOINTS)
_LOCK = ".lock"


class Workdir:
    def __init__(self, path: files.PathLike) -> None:
        if not os.fspath(path):
            raise UserError("--workdir is empty; name a folder")
        self.path = files.located(path)
        self._token = uuid.uuid4().hex

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def check(self, recipe: Recipe) -> bool:
        """Refuses a folder that holds anything but this run. True if this run is finished."""
        return hosts.on_leader(lambda: self._check(recipe))

    def _check(self, recipe: Recipe) -> bool:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; give a folder as --workdir")
        if not self.has(RUN):
            for name in filter(self.has, _OURS):
                raise UserError(
                    f"{self.path} holds a {name} that is not this run's; choose another --workdir"
                )
            return False
        saved = self._record()
        with self._reading(RUN):
            differences = _differences(saved, _record_of(recipe))
        if differences:
            raise UserError(
                f"{self.path} holds another run ({'; '.join(differences)}); "
                "choose another --workdir, or delete that one"
            )
        return self.has(METRICS)

    @contextlib.contextmanager
    def claimed(self, recipe: Recipe) -> Iterator[bool]:
        """Makes the folder this run's, and keeps other writers out. True if it is finished."""
        with contextlib.ExitStack() as held:
            hosts.on_leader(lambda: held.enter_context(self._locked()))
            finished = self.check(recipe)
            hosts.on_leader(lambda: self._begin(recipe))
            if not all(hosts.gather(self.has(RUN))):
                raise UserError(
                    f"{self.path} is not shared by all the hosts; "
                    "give a gs:// --workdir, or one on a disk that they all mount"
                )
            yield finished

    def require_claim(self) -> None:
        """A bucket has no locks. There the last run to claim a folder wins, and the others stop."""

        def ours() -> bool:
            with self._reading(_LOCK):
                return (self.path / _LOCK).read_text() == self._token

        if files.is_remote(self.path) and not hosts.on_leader(ours):
            raise UserError(
                f"{self.path} was taken over by another `train`; wait for that one to end"
            )

    def write_weights(self, weights: Weights, log: Orders) -> None:
        self.require_claim()
        self._write_arrays(WEIGHTS, arrays.weights_arrays(weights, log))

    def write_log(self, epochs: list[dict[str, Any]]) -> None:
        self.require_claim()
        files.write_text(self.path / LOG, "".join(json.dumps(line) + "\n" for line in epochs))

    def finish(self, run: Run, report: str) -> None:
        self.write_weights(run.weights, run.recipe.dataset.orders)
        self.write_log(run.epochs)
        self._write_arrays(OUTCOMES, traverse_util.flatten_dict(dict(run.outcomes), sep="/"))
        files.write_text(self.path / REPORT, report)
        self._write_json(METRICS, run.metrics)
        if hosts.is_leader():
            with contextlib.suppress(OSError):
                (self.path / CHECKPOINTS).rmtree()

    def read(self, task: Task) -> Run:
        """The finished run or, of an unfinished one, its best weights so far."""
        if not self.has(RUN):
            raise UserError(
                f"{self.path} holds no run; give the --workdir of a `{task.command} train`"
            )
        record, finished = self._record(), self.has(METRICS)
        if record.get("command", task.command) != task.command:
            raise UserError(
                f"{self.path} was trained by `{record['command']}`; use that command with it"
            )
        if not finished and not self.has(WEIGHTS):
            raise UserError(
                f"{self.path} has no model yet; wait for `{task.command} train`, or run it again"
            )
        with self._reading(ORDERS):
            stored = self._arrays(ORDERS)
        with self._reading(RUN):
            if arrays.fingerprint(stored) != record["fingerprint"]:
                raise ValueError(f"it does not describe {ORDERS}")
            dataset = arrays.dataset_from(stored, record["data"])
            config = task.models.config(record["model"], record["settings"])
            options = RunOptions(**record["options"])
            recipe = Recipe(task, record["model"], config, options, dataset, record["start"])
        with self._reading(WEIGHTS):
            weights = arrays.weights_from(self._arrays(WEIGHTS), dataset.orders)
        if not finished:
            notices.warning("%s is unfinished; using its best model so far.", self.path)
            return Run(recipe, weights, [], {}, {})
        with self._reading(LOG):
            epochs = [json.loads(line) for line in (self.path / LOG).read_text().splitlines()]
        with self._reading(OUTCOMES):
            outcomes = traverse_util.unflatten_dict(self._arrays(OUTCOMES), sep="/")
        with self._reading(METRICS):
            metrics = json.loads((self.path / METRICS).read_text())
            if metrics["model"] != recipe.model or not metrics["valid"]:
                raise ValueError("it is another run's")
        return Run(recipe, weights, epochs, metrics, outcomes)

    def _record(self) -> dict[str, Any]:
        with self._reading(RUN):
            record = json.loads((self.path / RUN).read_text())
            newer = record["format"] > FORMAT
        if newer:
            raise UserError(
                f"{self.path} has format {record['format']}, from a newer version of this "
                f"library, which reads up to {FORMAT}; upgrade dpvp-gloie-jax"
            )
        return record

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path / name}: {error}") from error
        except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{self.path / name} is damaged or missing ({type(error).__name__}); "
                "restore the workdir from a copy, or train into a new one"
            ) from error

    def _begin(self, recipe: Recipe) -> None:
        """Deletes what a killed run left half written, and writes what it did not get to."""
        halves = tuple(f".{name}." for name in (RUN, *_OURS))
        with files.writing(self.path):
            for path in self.path.iterdir():
                if path.name.startswith(halves) and path.suffix == ".partial":
                    path.unlink()
        if not self.has(RUN):
            self._write_json(RUN, _record_of(recipe))
        if not self.has(ORDERS):
            self._write_arrays(ORDERS, arrays.dataset_arrays(recipe.dataset))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        import filelock

        if files.is_remote(self.path):
            with files.writing(self.path):
                (self.path / _LOCK).write_text(self._token)
            yield
            return
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise UserError(
                    f"{self.path} is in use by another `train`; "
                    "wait for it to end, or choose another --workdir"
                ) from None
        try:
            yield
        finally:
            lock.release()

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO((self.path / name).read_bytes()), allow_pickle=False) as stored:
            return dict(stored)

    def _write_arrays(self, name: str, flat: arrays.Flat) -> None:
        with files.replacing(self.path / name) as stream:
            np.savez(stream, allow_pickle=False, **flat)

    def _write_json(self, name: str, value: Any) -> None:
        files.write_text(self.path / name, json.dumps(value, indent=2, allow_nan=False) + "\n")


def _record_of(recipe: Recipe) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "command": recipe.task.command,
        "model": recipe.model,
        "settings": recipe.config.as_dict(),
        "options": recipe.options.as_dict(),
        "start": recipe.start,
        "fingerprint": arrays.fingerprint(arrays.dataset_arrays(recipe.dataset)),
        "data": arrays.dataset_record(recipe.dataset),
    }


def _differences(saved: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    """What sets two runs apart, in words. The first kind of difference explains the rest."""
    if saved["command"] != asked["command"]:
        return [f"of `{saved['command']}`"]
    if saved["fingerprint"] != asked["fingerprint"]:
        return [f"on other data, from {saved['data']['source']}"]
    if saved["model"] != asked["model"]:
        return [f"--model={saved['model']}"]
    if saved["start"] != asked["start"]:
        return ["with another --init_from"]
    before, now = (record["options"] | record["settings"] for record in (saved, asked))
    before["timezone"], now["timezone"] = (r["data"]["options"]["timezone"] for r in (saved, asked))
    return [f"--{k}={before[k]}, not {v}" for k, v in now.items() if before.get(k, v) != v]
