"""A run: what was asked for, and what came of it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

from reco_core.data.dataset import Dataset
from reco_core.data.orders import Orders
from reco_core.data.splits import Split, split
from reco_core.evaluation.summary import Outcomes
from reco_core.models.weights import Weights
from reco_core.serving.scorer import Scorer
from reco_core.settings import Config, RunOptions
from reco_core.task import Task


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that decides a run's result. Nothing in it is left open."""

    task: Task
    model: str
    config: Config
    options: RunOptions
    dataset: Dataset
    start: str | None = None
    """The fingerprint of the earlier weights that training starts from, if any."""

    @classmethod
    def resolve(
        cls, task: Task, model: str, config: Config, options: RunOptions, dataset: Dataset
    ) -> Self:
        """Fills in what was left open, from the data."""
        parts = split(dataset, task.catalogue, options)
        config = task.models.model(model).resolve(config, parts.train)
        recipe = cls(task, model, config, parts.options, dataset)
        vars(recipe)["split"] = parts
        return recipe

    @functools.cached_property
    def split(self) -> Split:
        return split(self.dataset, self.task.catalogue, self.options)

    def scorer(self, weights: Weights, crowd: Orders, history: Orders) -> Scorer:
        kind = self.task.models.model(self.model)
        return Scorer.build(kind, self.config, weights, self.task.catalogue, crowd, history)

    def baseline(self, name: str, crowd: Orders, history: Orders) -> Scorer:
        """A model that only counts, with its default settings."""
        kind, config = self.task.models.model(name), self.task.models.config(name, {})
        return Scorer.build(kind, config, None, self.task.catalogue, crowd, history)


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    recipe: Recipe
    weights: Weights
    epochs: list[dict[str, Any]]
    """The lines of `log.jsonl`."""
    metrics: dict[str, Any]
    """`metrics.json`; empty while the run is unfinished."""
    outcomes: Mapping[str, Outcomes]
    """Each target's results, under "valid" and "test"."""
