"""Running a study: tune with the first seed, then repeat each model's best settings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from reco_core import hosts
from reco_core.data.dataset import Dataset
from reco_core.data.splits import continued, split, user_parts
from reco_core.errors import UserError, notices
from reco_core.recommender import Recommender
from reco_core.reports.figures import metric_groups
from reco_core.run import Recipe, Run
from reco_core.settings import ReadOptions, RunOptions
from reco_core.storage import arrays
from reco_core.storage.files import PathLike
from reco_core.storage.workdir import Workdir
from reco_core.studies.comparison import Comparison
from reco_core.studies.folder import StudyFolder
from reco_core.studies.options import StudyOptions
from reco_core.studies.plan import Entry, Sweep, Trial, pairs, plan
from reco_core.studies.results import Record, Result
from reco_core.task import Task
from reco_core.training.train import Request, train


def compare(
    task: Task,
    data: Any,
    *,
    models: str | Sequence[str] | None = None,
    seeds: int = 1,
    workdir: PathLike | None = None,
    sweep: Sweep = None,
    model: str | None = None,
    init_from: PathLike | Recommender | None = None,
    **settings: Any,
) -> Comparison:
    """Trains each model on one split. The settings are the flags of `compare`.

    With a workdir, finished runs are skipped, and the tables and report are written there.
    A run that fails is listed in the result's `failures`; if all fail, that is a `UserError`.
    """
    settings["seeds"] = seeds
    study, reading = StudyOptions.take(settings), ReadOptions.take(settings)
    options = RunOptions.take(settings)
    options.replace(seed=options.seed + study.seeds - 1)  # The last seed must be allowed too.
    _check_metric(task, study.metric)
    earlier = _earlier(task, init_from)
    if not models:
        first = model or (earlier.recipe.model if earlier else task.default_model)
        counting = [name for name in (task.personal, task.popular) if name != first]
        models = [first, *([] if sweep else counting)]
    elif model:
        raise UserError("--model and --models are both given; list every model in --models")
    entries = plan(task, _listed(models), settings, sweep, earlier.recipe if earlier else None)
    if earlier and all(entry.model != earlier.recipe.model for entry in entries):
        raise UserError(f"--init_from holds {earlier.recipe.model}; add that to --models")
    folder = None if workdir is None else StudyFolder(workdir)

    request = Request(task, entries[0].model, entries[0].trials[0].config, options, reading)
    dataset = request.read(data, earlier.recipe if earlier else None)
    if earlier:
        before = earlier.recipe
        dataset, options = continued(dataset, options, before.dataset, before.options)
    dataset = _with_one_split(dataset, options.seed)
    options = split(dataset, task.catalogue, options).options
    if folder:
        folder.claim(task, dataset, options)
    comparison = _Runner(task, dataset, options, study, folder, earlier).run(entries)
    if folder:
        folder.publish(comparison.files(), study.name)
        notices.info("Saved in %s: results.csv, .md and .tex, and report.html.", folder.path)
    return comparison


def _listed(models: str | Sequence[str]) -> list[str]:
    names = [name for name in (models.split(",") if isinstance(models, str) else models) if name]
    if not names:
        raise UserError("--models names no model; give names separated by commas")
    return names


def _check_metric(task: Task, metric: str) -> None:
    known = [key for keys in metric_groups(task.catalogue).values() for key in keys]
    if metric not in known:
        raise UserError(f"--metric={metric} is not measured; choose one of {', '.join(known)}")


def _earlier(task: Task, init_from: PathLike | Recommender | None) -> Run | None:
    if isinstance(init_from, Recommender):
        return init_from.run
    return None if init_from is None else Workdir(init_from).read(task)


def _with_one_split(dataset: Dataset, seed: int) -> Dataset:
    """Baskets without dates are split by the seed. The first one's split serves them all."""
    if dataset.orders.clock != "position":
        return dataset
    return dataclasses.replace(dataset, user_part=user_parts(dataset, seed))


@dataclasses.dataclass
class _Runner:
    task: Task
    dataset: Dataset
    options: RunOptions
    study: StudyOptions
    folder: StudyFolder | None
    earlier: Run | None
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def run(self, entries: Sequence[Entry]) -> Comparison:
        results, featured = [], None
        for number, entry in enumerate(entries, 1):
            notices.info("Model %d of %d: %s.", number, len(entries), entry.label)
            if found := self._result(entry):
                result, run = found
                results.append(result)
                if featured is None or (run.epochs and not featured.epochs):
                    featured = run
        if featured is None:
            run_name, cause = next(iter(self.failures.items()))
            raise UserError(f"no model finished. {run_name}: {cause}")
        return Comparison(results, self.failures, self.study, featured)

    def _result(self, entry: Entry) -> tuple[Result, Run] | None:
        """With the first seed's run. A model that lacks one of its seeds has no result."""
        first, trials = self.options.seed, []
        best: tuple[Trial, Run] | None = None
        for trial in entry.trials:
            if run := self._attempt(entry, trial, first):
                trials.append((trial, Record.of(run)))
                if best is None or self._validation(run) > self._validation(best[1]):
                    best = trial, run
        if best is None:
            return None
        chosen, run = best
        records = [Record.of(run)]
        for seed in range(first + 1, first + (self.study.seeds if _seeded(run) else 1)):
            if not (again := self._attempt(entry, chosen, seed)):
                return None
            records.append(Record.of(again))
        return Result(entry.label, chosen, records, trials if chosen.swept else []), run

    def _validation(self, run: Run) -> float:
        return run.metrics["valid"].get(self.study.metric, float("-inf"))

    def _attempt(self, entry: Entry, trial: Trial, seed: int) -> Run | None:
        earlier = (
            self.earlier if self.earlier and self.earlier.recipe.model == entry.model else None
        )
        settings = dict(trial.settings)
        if earlier:
            stored = arrays.weights_arrays(earlier.weights, earlier.recipe.dataset.orders)
            settings["init_from"] = arrays.fingerprint(stored)[:12]
        workdir = self.folder.run(entry.model, settings, seed) if self.folder else None
        options = self.options.replace(seed=seed)
        try:
            recipe = Recipe.resolve(self.task, entry.model, trial.config, options, self.dataset)
            return train(recipe, workdir, earlier, pictures=False)
        except Exception as error:  # Whatever one model does, the others still run.
            foreseen = isinstance(error, UserError)
            if not foreseen and not hosts.alone():  # The processes may no longer be in step.
                raise
            name = f"{':'.join([entry.label, *pairs(trial.swept)])} (seed {seed})"
            self.failures[name] = str(error) if foreseen else f"{type(error).__name__}: {error}"
            notices.warning("%s failed: %s", name, self.failures[name], exc_info=not foreseen)
            return None


def _seeded(run: Run) -> bool:
    """Whether another seed would give other figures: by training, or by sampling."""
    parts = [figures for part in ("valid", "test") if (figures := run.metrics[part])]
    sampled = any("sampled_targets" in f or f["ranked_targets"] < f["targets"] for f in parts)
    return sampled or bool(run.epochs)
