"""A trained model on one log: lists, scores and neighbours, from raw ids to raw ids."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError, notices
from reco_core.run import Run
from reco_core.serving import reasons
from reco_core.serving.queries import Queries
from reco_core.serving.scorer import Mask, Scorer

_SIMILARITIES = 2**24


class Shelf:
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
        for scorer, numbers, users in self._by_scorer(queries):
            times = queries.times[numbers]
            own = mask and (lambda batch, numbers=numbers: mask(numbers[batch]))
            rows[numbers], scores[numbers], *_ = scorer.rank(users, times, k, mask=own)
            if why is not None and scorer is self.scorer:
                why[numbers] = self._reasons(users, times, rows[numbers].clip(0))
        query, place = np.nonzero(rows >= 0)
        if mask and (empty := int((rows[:, 0] < 0).sum())):
            notices.warning("The filters leave nothing to recommend for %d queries.", empty)
        columns = self._asked(queries, query) | {"rank": place + 1}
        columns |= {self.catalogue: self.vocabulary.ids[rows[query, place]]}
        columns |= {"score": scores[query, place]}
        if names:
            columns["name"] = self.vocabulary.labels[rows[query, place]]
        if why is not None:
            columns["reason"] = why[query, place]
        return pd.DataFrame(columns, copy=False)

    def scores(self, queries: Queries, wanted: np.ndarray) -> pd.DataFrame:
        """A score for each query's own store or item; NaN for one that the model does not know."""
        rows = self.vocabulary.rows(wanted)
        scores = np.full(len(rows), np.nan, dtype=np.float32)
        if unknown := int((rows < 0).sum()):
            notices.warning("%d pairs have an unknown %s, and no score.", unknown, self.catalogue)
        for scorer, numbers, users in self._by_scorer(queries):
            known = rows[numbers] >= 0
            if known.any():
                numbers = numbers[known]
                scores[numbers] = _pairs(
                    scorer, users[known], queries.times[numbers], rows[numbers]
                )
        asked = self._asked(queries, slice(None))
        return pd.DataFrame(asked | {self.catalogue: wanted, "score": scores})

    def neighbours(self, wanted: np.ndarray, k: int, *, names: bool) -> pd.DataFrame:
        """The nearest stores or items, by the cosine of their embeddings."""
        if self.catalogue not in self.embeddings:
            raise self._lacks(f"{self.catalogue} embeddings")
        rows = self.vocabulary.rows(wanted)
        if (rows < 0).any():
            raise UserError(
                f"the model knows no {self.catalogue} {wanted[rows < 0][0]!r}; check the id"
            )
        table = self.embeddings[self.catalogue]
        table = table / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-12)
        k = min(k, len(table) - 1)
        found, cosines = [], []
        for part in np.array_split(rows, len(rows) * len(table) // _SIMILARITIES + 1):
            distance = -table[part] @ table.T
            distance[np.arange(len(part)), part] = np.inf
            near = np.argpartition(distance, k, axis=1)[:, :k]
            near = np.take_along_axis(near, np.take_along_axis(distance, near, 1).argsort(), 1)
            found.append(near.ravel())
            cosines.append(-np.take_along_axis(distance, near, axis=1).ravel())
        similar = np.concatenate(found)
        columns = {
            self.catalogue: np.repeat(wanted, k),
            "rank": np.tile(np.arange(1, k + 1), len(wanted)),
            "similar": self.vocabulary.ids[similar],
            "score": np.concatenate(cosines),
        }
        return pd.DataFrame(columns | ({"name": self.vocabulary.labels[similar]} if names else {}))

    @functools.cached_property
    def _popular(self) -> Scorer:
        return self.run.recipe.baseline(self.run.recipe.task.popular, self.crowd, self.log)

    def _by_scorer(self, queries: Queries) -> Iterator[tuple[Scorer, np.ndarray, np.ndarray]]:
        """Who answers which query numbers, and for which user rows."""
        users = self.log.users.rows(queries.users)
        if len(known := np.flatnonzero(users >= 0)):
            yield self.scorer, known, users[known]
        if len(unknown := np.flatnonzero(users < 0)):
            notices.warning(
                "%d unknown user(s), such as %r, get what is popular.",
                *(len(set(queries.users[unknown])), queries.users[unknown[0]]),
            )
            yield self._popular, unknown, np.zeros_like(users[unknown])

    def _asked(self, queries: Queries, which: Any) -> dict[str, np.ndarray]:
        if self.catalogue == "item":
            return {"user": queries.users[which]}
        return {"user": queries.users[which], "time": queries.times[which].astype("datetime64[s]")}

    def _reasons(self, users: np.ndarray, times: np.ndarray, picks: np.ndarray) -> np.ndarray:
        evidence = self.scorer.explain(users, times, picks)
        if evidence is None:
            raise self._lacks("reasons")
        return reasons.sentences(self.log, self.catalogue, users, picks, evidence)

    def _lacks(self, what: str) -> UserError:
        recipe = self.run.recipe
        return UserError(
            f"--model={recipe.model} has no {what}; train {recipe.task.default_model}, which has"
        )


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
