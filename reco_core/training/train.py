"""From data and settings to a trained, measured and saved run."""

import contextlib
import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax

from reco_core import hosts
from reco_core.data.dataset import Dataset
from reco_core.data.periods import DAY
from reco_core.errors import UserError, notices
from reco_core.evaluation.evaluator import TEST_FLOPS, VALID_FLOPS
from reco_core.evaluation.measure import describe, measure_with_baselines, recipe_evaluator
from reco_core.models.base import Arrays, Sizes
from reco_core.models.weights import Weights, entity_of, place_variables
from reco_core.ops import mesh
from reco_core.reading import read_dataset, read_successor
from reco_core.reports import render_run
from reco_core.run import Recipe, Run
from reco_core.serving.scorer import Scorer
from reco_core.settings import Config, ReadOptions, RunOptions
from reco_core.storage import arrays
from reco_core.storage.files import PathLike, downloaded
from reco_core.storage.workdir import Workdir
from reco_core.task import Task
from reco_core.training.fit import Keeper, fit
from reco_core.training.step import initial_variables


class Request(NamedTuple):
    """A model and its settings, checked before any data are read."""

    task: Task
    model: str
    config: Config
    options: RunOptions
    reading: ReadOptions

    @classmethod
    def of(cls, task: Task, model: str | None, settings: Mapping[str, Any]) -> Self:
        model, rest = model or task.default_model, dict(settings)
        reading, options = ReadOptions.take(rest), RunOptions.take(rest)
        return cls(task, model, task.models.config(model, rest), options, reading)

    def read(self, data: Any, earlier: Recipe | None = None) -> Dataset:
        catalogue = self.task.catalogue
        with hosts.together(), downloaded(data) as source:
            if earlier:
                dataset = read_successor(source, catalogue, self.reading, earlier.dataset)
            else:
                dataset = read_dataset(source, catalogue, self.reading)
        for note in dataset.notes:
            notices.info("%s", note)
        return dataset

    def recipe(self, dataset: Dataset) -> Recipe:
        return Recipe.resolve(self.task, self.model, self.config, self.options, dataset)


def train(
    recipe: Recipe,
    workdir: PathLike | None = None,
    earlier: Run | None = None,
    *,
    pictures: bool = True,
) -> Run:
    """Trains, from the `earlier` run's weights if given. A workdir is resumed if it can be.

    pictures: whether the workdir's report has its plots.
    """
    if earlier is not None:
        recipe = _started_from(recipe, earlier)
    _require_same_everywhere(recipe)
    folder = None if workdir is None else Workdir(workdir)
    if folder and folder.check(recipe):
        notices.info("%s already holds this run, finished.", folder.path)
        return folder.read(recipe.task)
    learner = _Learner(recipe, earlier)
    with contextlib.ExitStack() as guards:
        if folder:
            guards.enter_context(hosts.deferring_sigterm())
            if guards.enter_context(folder.claimed(recipe)):
                return folder.read(recipe.task)
        weights, epochs, scorer = learner.fit(folder)
        results = {"valid": measure_with_baselines(recipe, scorer, learner.validator)}
        if (test := recipe.split.test) is not None:
            del learner, scorer  # Their graphs and tables would stay beside the next ones.
            scorer = recipe.scorer(weights, test.crowd, test.history)
            tester = recipe_evaluator(recipe, test, TEST_FLOPS)
            results["test"] = measure_with_baselines(recipe, scorer, tester)
        outcomes = {part: result[recipe.model].outcomes for part, result in results.items()}
        run = Run(recipe, weights, epochs, describe(recipe, results), outcomes)
        if folder:
            folder.finish(run, render_run(run, scorer, pictures=pictures))
    return run


class _Learner:
    """A model on the training days. Building it writes nothing, and refuses what cannot train."""

    def __init__(self, recipe: Recipe, earlier: Run | None) -> None:
        self.recipe, self.earlier, self.log = recipe, earlier, recipe.split.train
        self.model = recipe.task.models.model(recipe.model)(recipe.config, Sizes.of(self.log))
        self.index = self.model.index(self.log)
        self.stages = self.model.stages(self.index, self.log)
        self.validator = recipe_evaluator(recipe, recipe.split.valid, VALID_FLOPS)
        notices.info("Training %s: %s.", recipe.model, recipe.split.description)
        if earlier is not None:
            self._start()

    def fit(self, folder: Workdir | None) -> tuple[Weights, list[dict[str, Any]], Scorer]:
        """The best weights, a record of each epoch, and those weights' validation scorer."""
        held, catalogue = self.recipe.split.valid, self.recipe.task.catalogue
        model = self.model.clone(sizes=Sizes.of(held.crowd))
        index = self.index if held.crowd is self.log else model.index(held.crowd)

        def scorer(placed: Arrays) -> Scorer:
            if held.crowd is not self.log:
                placed = place_variables(self._weights(placed).moved_to(held.crowd))
            return Scorer(model, placed, index, held.history, catalogue)

        variables, epochs = fit(
            self.model,
            self.stages,
            self._start(),
            lambda placed: self.validator.validate(scorer(placed)),
            self.recipe.options.seed,
            self._keeper(folder) if folder and self.stages else None,
        )
        return Weights.of(variables, self.log), epochs, scorer(place_variables(variables))

    def _start(self) -> Arrays:
        """Made on demand, so that no copy of the tables is held during training."""
        seed = self.recipe.options.seed
        fresh = initial_variables(self.model, self.stages, seed) if self.stages else {}
        return fresh if self.earlier is None else _inherit(fresh, self.earlier, self.recipe)

    def _weights(self, placed: Arrays) -> Weights:
        return Weights.of(mesh.fetch(placed), self.log)

    def _keeper(self, folder: Workdir) -> Keeper:
        from reco_core.storage.checkpoints import Checkpoints

        def publish(placed: Arrays) -> None:
            folder.write_weights(self._weights(placed), self.recipe.dataset.orders)

        return Checkpoints(folder, len(self.stages), publish)


def _require_same_everywhere(recipe: Recipe) -> None:
    if hosts.alone():
        return
    data = arrays.fingerprint(arrays.dataset_arrays(recipe.dataset))
    flags = repr((recipe.model, recipe.config, recipe.options, recipe.start)).encode()
    everyone = hosts.gather({"data": data, "flags": zlib.crc32(flags)})
    for number, theirs in enumerate(everyone):
        for what in (key for key, value in theirs.items() if value != everyone[0][key]):
            raise UserError(
                f"process {number} has other {what} than process 0; give every process the same"
            )


def _started_from(recipe: Recipe, earlier: Run) -> Recipe:
    if earlier.recipe.model != recipe.model:
        raise UserError(
            f"--init_from holds --model={earlier.recipe.model}, not {recipe.model}; "
            "train the same model, or start afresh"
        )
    _refuse_seen_targets(recipe, earlier.recipe)
    stored = arrays.weights_arrays(earlier.weights, earlier.recipe.dataset.orders)
    return dataclasses.replace(recipe, start=arrays.fingerprint(stored))


def _refuse_seen_targets(recipe: Recipe, earlier: Recipe) -> None:
    """Figures must come from a model that was not trained on its targets, in either run."""
    seen, parts = earlier.split.train, recipe.split
    if "position" not in (seen.clock, parts.train.clock):
        held_out = (parts.options.valid_days or 0) + (parts.options.test_days or 0)
        if seen.end // DAY > recipe.dataset.orders.end // DAY - held_out:
            raise UserError(
                "--init_from was trained on days that this run holds out; "
                "give a log that ends later, or lower --valid_days or --test_days"
            )
        return
    for held in filter(None, (parts.valid, parts.test)):
        rows = seen.users.rows(held.history.users.ids[held.user])
        before = held.history.user_starts[held.user + 1] - held.history.user_starts[held.user]
        if ((rows >= 0) & (seen.user_starts[rows + 1] - seen.user_starts[rows] > before)).any():
            raise UserError(
                "--init_from was trained on baskets that this run holds out; "
                "give data with fixed train, validate and test users, or start afresh"
            )


def _inherit(fresh: Arrays, earlier: Run, recipe: Recipe) -> Arrays:
    """The earlier variables. Ids that are new keep their fresh rows.

    A table outside "params" is derived from the log as a whole, so all of it is fresh.
    """
    log = recipe.split.train
    shapes = [jax.tree.map(lambda a: a.shape, v) for v in (fresh, earlier.weights.moved_to(log))]
    if shapes[0] != shapes[1]:
        before, now = earlier.recipe.config.as_dict(), recipe.config.as_dict()
        flags = " ".join(f"--{k}={v}" for k, v in before.items() if now[k] != v)
        raise UserError(
            "--init_from has layers of other shapes; it was trained with "
            f"{flags or 'other columns'}, so match those that size the model, or start afresh"
        )

    def chosen(path: Any, inherited: Any, new: Any) -> Any:
        return new if path[0].key != "params" and entity_of(path) else inherited

    return jax.tree_util.tree_map_with_path(chosen, earlier.weights.moved_to(log, fresh), fresh)
