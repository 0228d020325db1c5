"""The verbs that both recommenders offer. The commands are a thin layer over these."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from reco_core.data.merging import merge
from reco_core.data.splits import continued
from reco_core.errors import UserError, notices
from reco_core.evaluation import later
from reco_core.evaluation.evaluator import TEST_FLOPS
from reco_core.evaluation.measure import describe, measure_with_baselines, recipe_evaluator
from reco_core.reading import read_dataset
from reco_core.run import Run
from reco_core.serving.filters import candidate_mask
from reco_core.serving.queries import Reader
from reco_core.serving.shelf import Shelf
from reco_core.settings import Config, ReadOptions
from reco_core.storage.files import PathLike
from reco_core.storage.workdir import Workdir
from reco_core.task import Task

if TYPE_CHECKING:
    from reco_core.data.dataset import Dataset
    from reco_core.studies import Comparison

_AS_TRAINED = ReadOptions()


class Recommender:
    """A trained model, with every order in its log as history. Get one from `fit` or `load`.

    Wherever a method takes `**reading`, those are `ReadOptions`, for files that are laid out
    differently from the training log.
    """

    task: ClassVar[Task]

    def __init__(self, run: Run, shelf: Shelf | None = None) -> None:
        log = run.recipe.dataset.orders
        self.run = run
        self._shelf = shelf or Shelf(run, log, log)

    @classmethod
    def fit(
        cls,
        data: Any,
        *,
        model: str | None = None,
        workdir: PathLike | None = None,
        init_from: "PathLike | Recommender | None" = None,
        **settings: Any,
    ) -> Self:
        """Trains on a path, a data set's name, or a pandas, Polars or Arrow table.

        The settings are the flags of `train`. With a workdir, the run is checkpointed, resumed
        and saved there. `init_from` is an earlier model to start from: its weights, its way of
        reading, and those of its settings that are not about the optimiser.
        """
        from reco_core.training.train import Request, train

        if init_from is None:
            request = Request.of(cls.task, model, settings)
            return cls(train(request.recipe(request.read(data)), workdir))
        earlier = (init_from if isinstance(init_from, Recommender) else cls.load(init_from)).run
        before = earlier.recipe
        if model in (None, before.model):
            own = {k: v for k, v in before.config.as_dict().items() if k not in Config.fields()}
            model, settings = before.model, own | settings
        request = Request.of(cls.task, model, settings)
        dataset = request.read(data, before)
        dataset, options = continued(dataset, request.options, before.dataset, before.options)
        return cls(train(request._replace(options=options).recipe(dataset), workdir, earlier))

    @classmethod
    def load(cls, workdir: PathLike) -> Self:
        return cls(Workdir(workdir).read(cls.task))

    def save(self, workdir: PathLike) -> None:
        """Writes the run as `train` would have. A folder that holds another run is refused."""
        from reco_core.reports import render_run

        if not self.metrics:
            raise UserError("this run is unfinished; finish its `train` before saving a copy")
        if self._shelf.log is not self.run.recipe.dataset.orders:
            raise UserError(
                "this recommender's history is not its log's; save the one it was made from"
            )
        folder = Workdir(workdir)
        if not folder.check(self.run.recipe):
            report = render_run(self.run)
            with folder.claimed(self.run.recipe) as finished:
                if not finished:
                    folder.finish(self.run, report)

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        return self.run.metrics

    @functools.cached_property
    def measured(self) -> Self:
        """The recommender that the test figures are of: these weights, before the test orders."""
        parts = self.run.recipe.split
        held = parts.valid if parts.test is None else parts.test
        return type(self)(self.run, Shelf(self.run, held.crowd, held.history))

    def with_history(self, history: Any, **reading: Any) -> Self:
        """A recommender that also knows these orders, of known or new users, without training."""
        log = merge(self._shelf.log, self._read(history, reading).orders)
        return self if log is self._shelf.log else type(self)(self.run, Shelf(self.run, log, log))

    def recommend(
        self,
        users: Any = None,
        *,
        time: Any = None,
        k: int = 10,
        queries: Any = None,
        history: Any = None,
        allow: Any = None,
        deny: Any = None,
        only: str | None = None,
        names: bool = False,
        reasons: bool = False,
        **reading: Any,
    ) -> pd.DataFrame:
        """The top k for some users, for a table of `queries`, or for everyone.

        time: for stores, one local time or one for each user. Default: now.
        allow, deny: ids, a list of ids for each query, a map from user to ids, or a table or
            file of them, which is per query if it has a `user` or `time` column.
        only: "new" or "repeat".
        names, reasons: add the columns `name` and `reason`.
        """
        _check_k(k)
        shelf, reader = self._context(history, reading)
        asked = reader.queries(users, queries, time)
        reader = reader if queries is None else reader.lenient()
        mask = candidate_mask(reader, self.task.catalogue, asked, allow, deny, only)
        return shelf.lists(asked, k, mask, names=names, explained=reasons)

    def score(
        self, pairs: Any, *, time: Any = None, history: Any = None, **reading: Any
    ) -> pd.DataFrame:
        """The score of each row of a table with `user`, `store` or `item`, and perhaps `time`."""
        (shelf, reader), catalogue = self._context(history, reading), self.task.catalogue
        columns = reader.table(pairs, ["user", catalogue], ["time"] * reader.timed)
        return shelf.scores(reader.rows(columns, time), columns[catalogue])

    def similar(self, to: Any = None, *, k: int = 10, names: bool = False) -> pd.DataFrame:
        """The k stores or items most like each of the given ones, or like each of all."""
        _check_k(k)
        shelf, reader = self._context(None, {})
        if to is None:
            return shelf.neighbours(np.sort(shelf.vocabulary.ids), k, names=names)
        return shelf.neighbours(reader.ids(to, shelf.catalogue), k, names=names)

    def evaluate(self, data: Any = None, **reading: Any) -> dict[str, Any]:
        """Measures on orders after the history's end; with none, on the run's own test part.

        Returns the layout of `metrics.json`, with the figures under "test".
        """
        recipe = self.run.recipe
        if data is None:
            dataset, held = recipe.dataset, later.own_holdout(recipe)
        else:
            dataset = self._read(data, reading)
            held = later.holdout_in(recipe, self._shelf.log, dataset)
        scorer = recipe.scorer(self.run.weights, held.crowd, held.history)
        evaluator = recipe_evaluator(recipe, held, TEST_FLOPS)
        results = {"test": measure_with_baselines(recipe, scorer, evaluator)}
        return describe(dataclasses.replace(recipe, dataset=dataset), results)

    def export(self, output: PathLike) -> None:
        """Writes a folder with the embeddings, by raw id, and a scorer that needs only JAX."""
        from reco_core.serving.export import export

        export(self._shelf, output)

    @classmethod
    def compare(
        cls,
        data: Any,
        *,
        models: str | Sequence[str] | None = None,
        seeds: int = 1,
        workdir: PathLike | None = None,
        **settings: Any,
    ) -> "Comparison":
        """Trains several models on one split, and returns their `Comparison`."""
        from reco_core.studies import compare

        return compare(cls.task, data, models=models, seeds=seeds, workdir=workdir, **settings)

    def _read(self, data: Any, reading: dict[str, Any]) -> "Dataset":
        options = ReadOptions.build(reading, owner="this call")
        inherited = self.run.recipe.dataset.options
        dataset = read_dataset(data, self.task.catalogue, options, inherited=inherited)
        for note in dataset.notes:
            notices.info("%s", note)
        if dataset.orders.stores and dataset.orders.clock != "time":
            raise UserError(
                f"{dataset.source}: the orders have no time of day; export the hour too"
            )
        return dataset

    def _context(self, history: Any, reading: dict[str, Any]) -> tuple[Shelf, Reader]:
        """With a history, `reading` describes that, and applies to other tables where it fits."""
        options = ReadOptions.build(reading, owner="this call") if reading else _AS_TRAINED
        shelf = (self if history is None else self.with_history(history, **reading))._shelf
        inherited = self.run.recipe.dataset.options
        reader = Reader(shelf.log, shelf.catalogue == "store", options, inherited)
        return shelf, reader if history is None else reader.lenient()


def _check_k(k: Any) -> None:
    if not isinstance(k, numbers.Integral) or k < 1:
        raise UserError(f"--k={k} is not allowed; give a whole number of at least 1")
