"""A model, ready to score one history's users in batches of few shapes and bounded memory."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError
from reco_core.models.base import Arrays, Evidence, Index, Model, Sizes
from reco_core.models.weights import Weights, place_variables
from reco_core.ops import mesh, metrics
from reco_core.ops.padding import bucket, pad_rows
from reco_core.settings import Config

_BATCH_SCORES = 2**21
_BATCH_FLOPS = 2**32
_BATCH_QUERIES = 512
_BATCH_LINES = 2**17
"""A batch's users have about this many order lines at most, so that heavy users go in few."""
_MISFITS = (
    flax.errors.ScopeCollectionNotFound,
    flax.errors.ScopeParamNotFoundError,
    flax.errors.ScopeParamShapeError,
    flax.errors.ScopeVariableNotFoundError,
)

Mask = Callable[[np.ndarray], np.ndarray]
"""From query numbers [B] to bool [B, catalogue]: what each of them may be offered."""


class Ranking(NamedTuple):
    rows: np.ndarray
    """int32 [Q, K]: catalogue rows, best first; -1 where the candidates ran out."""
    scores: np.ndarray
    """float32 [Q, K]."""
    candidate_scores: np.ndarray | None
    """float32 [Q, C]."""
    rank: np.ndarray | None
    """int32 [Q]: the first candidate's place, from 0, in the whole catalogue."""


class Scorer:
    """Queries are int [Q] rows of `history.users`, each with an int64 time."""

    def __init__(
        self, model: Model, variables: Arrays, index: Index, history: Orders, catalogue: Entity
    ) -> None:
        """`variables` are already on the devices."""
        self.model, self.variables, self.index, self.history = model, variables, index, history
        self.catalogue = catalogue
        self.size = len(history.vocabulary(catalogue))
        self.encoded = _encode(model, variables, mesh.place_graph(index.graph))

    @classmethod
    def build(
        cls,
        kind: type[Model],
        config: Config,
        weights: Weights | None,
        catalogue: Entity,
        crowd: Orders,
        history: Orders,
    ) -> Self:
        """Rebuilds graphs and statistics from `crowd`, for weights trained on any earlier log."""
        model = kind(config, Sizes.of(crowd))
        variables = place_variables(weights.moved_to(crowd)) if weights else {}
        return cls(model, variables, model.index(crowd), history, catalogue)

    def rank(
        self,
        users: np.ndarray,
        times: np.ndarray,
        k: int,
        *,
        mask: Mask | None = None,
        candidates: np.ndarray | None = None,
    ) -> Ranking:
        """Ranks the whole catalogue. The mask applies before the top k are taken."""
        width = bucket(min(k, self.size), least=10, growth=4)

        def extras(queries: np.ndarray) -> Arrays:
            return mask and mask(queries), None if candidates is None else candidates[queries]

        found = self._run(functools.partial(_rank, width), users, times, self.size, extras)
        return found._replace(rows=found.rows[:, :k], scores=found.scores[:, :k])

    def pairs(self, users: np.ndarray, times: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """float32 scores of int32 [Q, C] catalogue rows."""
        return self._apply("score_pairs", users, times, candidates)

    def explain(self, users: np.ndarray, times: np.ndarray, picks: np.ndarray) -> Evidence | None:
        return self._apply("explain", users, times, picks)

    def diagnostics(self, users: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
        """The model's inner values for one batch of queries, which should be small."""
        inputs = self.model.inputs(self.index, self.history, users)
        return self._call("diagnostics", inputs, periods.minutes(times))

    def embeddings(self) -> dict[Entity, np.ndarray]:
        return self._call("embeddings")

    def batches(self, users: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Query numbers, by the length of the user's history, and the same padded to few sizes."""
        first, end = self.history.user_starts[users], self.history.user_starts[users + 1]
        lines = self.history.starts[end] - self.history.starts[first] + end - first
        sequence = np.argsort(lines, kind="stable")
        size = min(size, bucket(len(users), least=1, growth=8))
        while len(sequence):
            while size > 1 and size * lines[sequence[:size][-1]] > _BATCH_LINES:
                size = max(size // 8, 1)
            queries, sequence = sequence[:size], sequence[size:]
            yield queries, pad_rows(queries, size, queries[-1])

    def _call(self, method: str, *arguments: Arrays) -> Any:
        state = self.model, self.variables, self.encoded
        return mesh.fetch(_method(method, *state, mesh.place(arguments))[0])

    def _apply(self, method: str, users: np.ndarray, times: np.ndarray, rows: np.ndarray) -> Any:
        width = rows.shape[1] if _goes_by_pairs(self.model, method) else self.size
        function = functools.partial(_method, method)
        return self._run(function, users, times, width, lambda queries: (rows[queries],))

    def _run(
        self,
        function: Callable[..., Any],
        users: np.ndarray,
        times: np.ndarray,
        width: int,
        extras: Callable[[np.ndarray], Arrays],
    ) -> Any:
        """Prepares each batch while the devices work on the one before."""
        fits = min(_BATCH_SCORES, _BATCH_FLOPS // self.model.pair_flops) // width
        fits *= mesh.device_mesh().size
        size = min(1 << max(fits, 1).bit_length() - 1, _BATCH_QUERIES)
        when, out = periods.minutes(times), None
        running: collections.deque[tuple[np.ndarray, Any]] = collections.deque()

        def collect() -> None:
            nonlocal out
            queries, result = running.popleft()
            result, finite = mesh.fetch(result)
            if not finite:
                raise UserError(
                    "the model's scores are not finite, so its training diverged; "
                    "train again with a lower --learning_rate"
                )
            if out is None:
                out = jax.tree.map(lambda a: np.empty((len(users), *a.shape[1:]), a.dtype), result)
            for whole, part in zip(jax.tree.leaves(out), jax.tree.leaves(result), strict=True):
                whole[queries] = part[: len(queries)]

        for queries, padded in self.batches(users, size):
            inputs = self.model.inputs(self.index, self.history, users[padded])
            arguments = inputs, when[padded], *extras(padded)
            if mesh.device_mesh().size > 1:  # The call itself moves them to one device sooner.
                arguments = mesh.place(arguments)
            running.append((queries, function(self.model, self.variables, self.encoded, arguments)))
            if len(running) > 2:
                collect()
        while running:
            collect()
        return out


def _goes_by_pairs(model: Model, method: str) -> bool:
    """A model with cheap scores picks its pairs out of the whole catalogue's instead."""
    dear = model.pair_flops * _BATCH_SCORES > _BATCH_FLOPS
    return dear and getattr(type(model), method) is not getattr(Model, method)


def _applied(model: Model, method: str, *arguments: Arrays) -> Any:
    """The first argument is the variables."""
    try:
        return model.apply(*mesh.unpad(arguments), method=method)
    except _MISFITS as error:
        raise UserError(
            f"the saved weights do not fit {type(model).__name__}, so the workdir or the model's "
            "code has changed since training; restore it, or train into a new workdir"
        ) from error


@mesh.compiled(static_argnums=0)
def _encode(model: Model, variables: Arrays, graph: Arrays) -> Arrays:
    """Where each device scores its own pairs, it needs the catalogue's tables whole."""
    by_pairs = _goes_by_pairs(model, "score_pairs")
    encoded = _applied(model, "encode", variables, graph)
    return mesh.place_graph(encoded, split=lambda shape: not by_pairs or model.sizes.users in shape)


@mesh.compiled(static_argnums=(0, 1))
def _method(name: str, model: Model, variables: Arrays, encoded: Arrays, arguments: Arrays) -> Any:
    result = _applied(model, name, variables, encoded, *arguments)
    return result, jnp.array([jnp.isfinite(a).all() for a in jax.tree.leaves(result)]).all()


@mesh.compiled(static_argnums=(0, 1))
def _rank(k: int, model: Model, variables: Arrays, encoded: Arrays, arguments: Arrays) -> Any:
    inputs, when, where, candidates = mesh.unpad(arguments)
    scores = mesh.split(_applied(model, "score", variables, encoded, inputs, when), axis=1)
    best, rows = metrics.split_top_k(scores, where=where, k=k)
    picked = rank = None
    if candidates is not None:
        picked = jnp.take_along_axis(scores, candidates, axis=1)
        columns = jnp.arange(scores.shape[1])
        rank = metrics.rank_of(scores, columns, score=picked[:, 0], column=candidates[:, 0])
    ranking = Ranking(rows, best, picked, rank)  # type: ignore[arg-type]
    return mesh.split((ranking, jnp.isfinite(scores).all()), None)
