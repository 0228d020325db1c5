"""A trained model on one log: lists, scores and neighbours, from raw ids to raw ids."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError, notices
from reco_core.run import Run
from reco_core.serving import reasons
from reco_core.serving.neighbours import Neighbours
from reco_core.serving.queries import Queries
from reco_core.serving.scorer import Mask, Scorer

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


class Shelf:
    """Graphs and statistics come from `crowd`; the users that it knows are those of `history`."""

    def __init__(self, run: Run, crowd: Orders, history: Orders) -> None:
        self.run, self.crowd, self.log = run, crowd, history
        self.catalogue = run.recipe.task.catalogue
        self.vocabulary = history.vocabulary(self.catalogue)

    @functools.cached_property
    def scorer(self) -> Scorer:
        return self.run.recipe.scorer(self.run.weights, self.crowd, self.log)

    @functools.cached_property
    def embeddings(self) -> dict[Entity, np.ndarray]:
        return self.scorer.embeddings()

    def lists(
        self, queries: Queries, k: int, mask: Mask | None, *, names: bool, explained: bool
    ) -> pd.DataFrame:
        shape = len(queries.users), min(k, len(self.vocabulary))
        rows, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
        why = np.full(shape, "popular", dtype=object) if explained else None
        for scorer, numbers, users, personal in self._by_scorer(queries):
            times = queries.times[numbers]
            own = None if mask is None else _among(mask, numbers)
            rows[numbers], scores[numbers], *_ = scorer.rank(users, times, k, mask=own)
            if why is not None and personal:
                why[numbers] = self._reasons(users, times, rows[numbers].clip(0))
        if mask and (empty := int((rows[:, 0] < 0).sum())):
            notices.warning("The filters leave nothing to recommend for %d queries.", empty)
        listed = query, place = np.nonzero(rows >= 0)
        columns = self._asked(queries, query) | {"rank": place + 1}
        columns |= {self.catalogue: _text(self.vocabulary.ids[rows[listed]])}
        columns |= {"score": scores[listed]}
        if names:
            columns["name"] = _text(self.vocabulary.labels[rows[listed]])
        if why is not None:
            columns["reason"] = _text(why[listed])
        return pd.DataFrame(columns, copy=False)

    def scores(self, queries: Queries, wanted: np.ndarray) -> pd.DataFrame:
        """A score for each query's own store or item; NaN for one that the model does not know."""
        rows = self.vocabulary.rows(wanted)
        scores = np.full(len(rows), np.nan, dtype=np.float32)
        if unknown := int((rows < 0).sum()):
            notices.warning("%d pairs have an unknown %s, and no score.", unknown, self.catalogue)
        for scorer, numbers, users, _ in self._by_scorer(queries):
            known = rows[numbers] >= 0
            if len(numbers := numbers[known]):
                times = queries.times[numbers]
                scores[numbers] = _pairs(scorer, users[known], times, rows[numbers])
        asked = self._asked(queries, np.arange(len(rows)))
        return pd.DataFrame(asked | {self.catalogue: _text(wanted), "score": scores})

    def neighbours(self, wanted: np.ndarray, k: int, *, names: bool) -> pd.DataFrame:
        rows = self.vocabulary.rows(wanted)
        if len(unknown := wanted[rows < 0]):
            problem = f"the model knows no {self.catalogue} {unknown[0]!r}"
            if len(unknown) == len(wanted):
                raise UserError(f"{problem}; check the id")
            notices.warning("Left out %d id(s), as %s.", len(unknown), problem)
        found, cosines = self._neighbours.nearest(rows[rows >= 0], k)
        columns = {
            self.catalogue: _text(np.repeat(wanted[rows >= 0], found.shape[1])),
            "rank": np.indices(found.shape)[1].ravel() + 1,
            "similar": _text(self.vocabulary.ids[found.ravel()]),
            "score": cosines.ravel(),
        }
        if names:
            columns["name"] = _text(self.vocabulary.labels[found.ravel()])
        return pd.DataFrame(columns)

    @functools.cached_property
    def _popular(self) -> Scorer:
        return self.run.recipe.baseline(self.run.recipe.task.popular, self.crowd, self.log)

    @functools.cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.log, self.catalogue, self.embeddings.get(self.catalogue))

    def _by_scorer(self, queries: Queries) -> Iterator[tuple[Scorer, np.ndarray, np.ndarray, bool]]:
        """Who answers which query numbers, for which user rows, and whether it is the model."""
        users = self.log.users.rows(queries.users)
        if len(known := np.flatnonzero(users >= 0)):
            yield self.scorer, known, users[known], True
        if len(unknown := np.flatnonzero(users < 0)):
            notices.warning(
                "%d unknown user(s), such as %r, get what is popular.",
                *(len(set(queries.users[unknown])), queries.users[unknown[0]]),
            )
            yield self._popular, unknown, np.zeros_like(users[unknown]), False

    def _asked(self, queries: Queries, which: np.ndarray) -> dict[str, Any]:
        columns = {"user": _text(queries.users[which])}
        if self.catalogue == "store":
            columns["time"] = queries.times[which].astype("datetime64[s]")
        return columns

    def _reasons(self, users: np.ndarray, times: np.ndarray, picks: np.ndarray) -> np.ndarray:
        evidence = self.scorer.explain(users, times, picks)
        if evidence is None:
            recipe = self.run.recipe
            raise UserError(
                f"--model={recipe.model} gives no reasons; "
                f"leave --reasons out, or train {recipe.task.default_model}"
            )
        return reasons.sentences(self.log, self.catalogue, users, picks, evidence)


def _among(mask: Mask, numbers: np.ndarray) -> Mask:
    """The mask of some of the queries, numbered from 0."""
    return lambda batch: mask(numbers[batch])


def _text(values: np.ndarray) -> Any:
    """A column of pandas's `str` type, even if it is empty."""
    return pd.arrays.ArrowStringArray(pa.array(values, pa.large_string()), dtype=_TEXT)


def _pairs(scorer: Scorer, users: np.ndarray, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Scores pairs in groups that share a user and a time, so that they share that work."""
    sequence = np.lexsort([times, users])
    query = np.cumsum(ragged.run_starts(users[sequence], times[sequence])) - 1
    typical = len(rows) / (query[-1] + 1)
    width = min((1, 4, 16, 50, 100), key=lambda w: -(-typical // w) * (w + 2))
    place = ragged.places(query) % width
    group = np.cumsum(place == 0) - 1
    heads = sequence[place == 0]
    candidates = ragged.table(group, rows[sequence], (len(heads), width), 0)
    scores = np.empty(len(rows), dtype=np.float32)
    scores[sequence] = scorer.pairs(users[heads], times[heads], candidates)[group, place]
    return scores
