"""The one fit loop: stages of epochs, with early stopping, resumable at any checkpoint."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
import rich.console
import rich.progress

from reco_core import hosts
from reco_core.errors import UserError, notices
from reco_core.models.base import Arrays, Model, Stage
from reco_core.models.weights import place_variables
from reco_core.ops import mesh
from reco_core.training import feed
from reco_core.training.step import Objective, Rates, State, initial_state, place_state, take_steps

_GROUP_PARAMETERS = 2**29
"""A call of `take_steps` makes about this many parameter updates, so that it returns in seconds."""

Validate = Callable[[Arrays], tuple[str, float]]
"""From variables on the devices to the name and value of a figure that should rise."""


@dataclasses.dataclass
class Progress:
    """Where a run stands. With the `State` and the best variables, it is all that resumes it."""

    stage: int = 0
    epoch: int = 0
    """Finished epochs of this stage; the next three fields describe the unfinished one."""
    steps: int = 0
    examples: int = 0
    seconds: float = 0.0
    best: float | None = None
    epochs_since_best: int = 0
    log: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def position(self) -> str:
        if self.steps:
            return f"step {self.steps} of epoch {self.epoch + 1}"
        return f"the end of epoch {self.epoch}"


class Keeper(Protocol):
    """Keeps a run safe while it trains."""

    def progress(self) -> Progress | None:
        """Of the latest checkpoint."""

    def restore(self, state: State, best: Arrays) -> tuple[State, Arrays]:
        """The latest checkpoint's arrays, laid out on the devices like these."""

    def after_steps(self, progress: Progress, state: State, best: Arrays) -> None:
        """Called between groups of steps, and at each epoch's end, with arrays on the devices."""


def require_finite(arrays: Arrays, progress: Progress) -> None:
    if not all(hosts.gather(mesh.own_share_is_finite(arrays))):
        raise _diverged(progress)


def fit(
    model: Model,
    stages: Sequence[Stage],
    variables: Arrays,
    validate: Validate,
    seed: int,
    keeper: Keeper | None = None,
) -> tuple[Arrays, list[dict[str, Any]]]:
    """Trains from host variables. Returns those that validated best, and a record of each epoch."""
    resumed = keeper.progress() if keeper else None
    progress = resumed or Progress()
    for number in range(progress.stage, len(stages)):
        trainer = _StageTrainer(model, stages[number], progress, seed, keeper)
        state = place_state(initial_state(trainer.objective, trainer.rates, variables))
        trainer.best = place_variables(variables)
        if keeper and resumed:
            state, trainer.best = keeper.restore(state, trainer.best)
            notices.info("Resuming %s from %s.", stages[number].name, progress.position)
            resumed = None
        del variables
        trainer.run(state, validate)
        variables = mesh.fetch(trainer.best)
        progress = Progress(stage=number + 1, log=progress.log)
    return variables, progress.log


class _StageTrainer:
    def __init__(
        self, model: Model, stage: Stage, progress: Progress, seed: int, keeper: Keeper | None
    ) -> None:
        config = model.config
        assert config.epochs is not None and config.learning_rate is not None
        self.stage, self.progress, self.seed, self.keeper = stage, progress, seed, keeper
        self.epochs, self.patience = config.epochs, config.patience
        self.steps = min(stage.steps, config.steps_per_epoch or stage.steps)
        self.objective = Objective.of(model, stage)
        self.rates = Rates(
            np.float32(config.learning_rate),
            np.float32(config.weight_decay),
            np.float32(self.steps * self.epochs),
            np.array([seed, progress.stage + 1], dtype=np.uint32),
        )
        self.graph = mesh.place_graph(stage.graph)
        self.best: Arrays = None
        """The variables that have validated best, on the devices."""

    def run(self, state: State, validate: Validate) -> None:
        progress = self.progress
        while progress.epoch < self.epochs and progress.epochs_since_best < self.patience:
            state = self._epoch(state)
            record = self._record(float(mesh.fetch(state.loss_sum)) / progress.examples)
            score = None
            if self.stage.validate:
                name, score = validate(state.variables)
                record[f"valid_{name}"] = score = hosts.gather(score)[0]
            if score is None or progress.best is None or score > progress.best:
                require_finite(state.variables, progress)
                self.best = mesh.copy(state.variables)
                progress.best, progress.epochs_since_best = score, 0
            else:
                progress.epochs_since_best += 1
            progress.log.append(record)
            progress.epoch += 1
            progress.steps, progress.examples, progress.seconds = 0, 0, 0.0
            state = state._replace(loss_sum=mesh.place(np.float32(0)))
            notices.info(_describe(record))
            if self.keeper:
                self.keeper.after_steps(progress, state, self.best)

    def _epoch(self, state: State) -> State:
        progress = self.progress
        rng = np.random.default_rng([self.seed, progress.stage, progress.epoch, 3])
        batches = itertools.islice(self.stage.batches(rng), progress.steps, self.steps)
        parameters = sum(leaf.size for leaf in jax.tree.leaves(self.best))
        most = int(np.clip(_GROUP_PARAMETERS // parameters, 4, 32))
        started = time.perf_counter() - progress.seconds
        with _progress_bar() as bar:
            title = f"{self.stage.name}, epoch {progress.epoch + 1} of at most {self.epochs}"
            task = bar.add_task(title, total=self.steps, completed=progress.steps)
            for group in feed.ahead(feed.grouped(batches, most)):
                state = take_steps(self.objective, state, self.rates, self.graph, *group)
                if not math.isfinite(mesh.fetch(state.loss_sum)):
                    raise _diverged(progress)
                progress.steps += int(np.count_nonzero(group.examples))
                progress.examples += int(group.examples.sum())
                progress.seconds = time.perf_counter() - started
                bar.update(task, completed=progress.steps)
                if self.keeper and progress.steps < self.steps:
                    self.keeper.after_steps(progress, state, self.best)
        return state

    def _record(self, loss: float) -> dict[str, Any]:
        progress = self.progress
        return {
            "stage": self.stage.name,
            "epoch": progress.epoch + 1,
            "steps": progress.steps,
            "examples": progress.examples,
            "devices": mesh.device_mesh().size,
            "loss": loss,
            "train_seconds": round(progress.seconds, 4),
        }


def _diverged(progress: Progress) -> UserError:
    return UserError(
        f"the loss diverged in epoch {progress.epoch + 1}; "
        "train again, in a new workdir, with a lower --learning_rate"
    )


def _progress_bar() -> rich.progress.Progress:
    console = rich.console.Console(stderr=True)
    shown = console.is_terminal and hosts.is_leader()
    return rich.progress.Progress(console=console, transient=True, disable=not shown)


def _describe(record: dict[str, Any]) -> str:
    watched = [f", {key} {value:.4f}" for key, value in record.items() if key.startswith("valid_")]
    return (
        f"{record['stage']} epoch {record['epoch']}: loss {record['loss']:.4f}"
        f"{''.join(watched)}, {record['train_seconds']:.1f} s"
    )
