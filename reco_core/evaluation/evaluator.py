"""The one evaluator: the full ranking, and the DPVP paper's 1 + 99 protocol."""

import functools

import numpy as np

from reco_core.data import periods, ragged
from reco_core.data.negatives import NegativeSampler
from reco_core.data.splits import Catalogue, Holdout
from reco_core.evaluation.summary import Measurement, Outcomes, calibration, summarise
from reco_core.models.base import Model
from reco_core.ops import metrics
from reco_core.serving.scorer import Ranking, Scorer

K = 10
BASKET_KS = (10, 20, 40)
NEGATIVES = 99
FEW_STORES = 200
"""With fewer stores, 99 negatives are most of them, so validation ranks them all."""

TEST_FLOPS = 1e13
VALID_FLOPS = 1e12
_SAMPLED_FLOPS = 2e12
_TOP_K_FLOPS = 2_000
"""What ranking one score takes as long as, at the speed of a matrix product."""
_FEWEST_TARGETS = 500
_BLOCK = 2**14


class Evaluator:
    """Measures any model on one holdout. Its samples depend on the seed alone."""

    def __init__(
        self,
        holdout: Holdout,
        catalogue: Catalogue,
        seed: int,
        flops: float,
        ranked: int | None = None,
    ) -> None:
        """Where ranking for every target would take more than `flops`, a sample is ranked.

        `ranked` sets the size of that sample instead.
        """
        self.ranked = ranked
        self.holdout, self.catalogue, self.seed, self.flops = holdout, catalogue, seed, flops
        self.size = len(holdout.history.vocabulary(catalogue))
        self._sequence = np.random.default_rng([seed, 1]).permutation(len(holdout))
        self._negatives: list[tuple[np.ndarray, np.ndarray]] = []

    def validate(self, scorer: Scorer) -> tuple[str, float]:
        """The name and value of the figure that early stopping watches."""
        model = scorer.model
        if model.sampled_validation and self.size >= FEW_STORES:
            key, outcomes = "sampled_hit@10", self._sampled(scorer, self._sample(model, NEGATIVES))
        else:
            key, outcomes = "ndcg@10", self._full(scorer, self._ranked(model))[0]
        return key, float(np.nanmean(outcomes[key]))

    def measure(self, scorer: Scorer, beside: Model | None = None) -> Measurement:
        """Every figure. A baseline is measured on the same targets as the model `beside` it."""
        held, model = self.holdout, beside or scorer.model
        ranked = self._ranked(model)
        outcomes, ranking, hits = self._full(scorer, ranked)
        counts = {"targets": len(held), "ranked_targets": len(ranked), **held.left_out}
        if self.catalogue == "store":
            sampled = self._sample(model, NEGATIVES)
            known = ranking.candidate_scores if len(sampled) == len(ranked) else None
            outcomes |= self._sampled(scorer, sampled, known)
            rivals = (self._candidates(sampled)[:, 1:] >= 0).sum(axis=1)
            counts["sampled_targets"] = len(sampled)
            counts["targets_short_of_negatives"] = int((rivals < NEGATIVES).sum())
            groups = {"period": periods.period_of(periods.hour_of(periods.minutes(held.time)))}
        else:
            counts["unknown_target_items"] = int((held.wanted < 0).sum())
            groups = {}
        listed = ranking.rows[:, :K]
        figures = summarise(outcomes, held.user)
        figures[f"coverage@{K}"] = len(np.unique(listed[listed >= 0])) / self.size
        figures["repeat_share"] = float(self._repeats.mean())
        if scorer.model.probabilities:
            figures |= calibration(ranking.scores[:, :K], hits[:, : listed.shape[1]])
        return Measurement(figures | counts, outcomes | groups | {"user": held.user})

    def _ranked(self, model: Model) -> np.ndarray:
        """The targets for which the whole catalogue is ranked."""
        if self.ranked is None:
            return self._sample(model, self.size)
        return np.sort(self._sequence[: self.ranked])

    def _sample(self, model: Model, width: int) -> np.ndarray:
        """As many targets as the budget allows. A smaller sample is part of a larger one."""
        flops = self.flops if width > NEGATIVES else min(self.flops, _SAMPLED_FLOPS)
        fits = int(flops / (width * (model.pair_flops + _TOP_K_FLOPS)))
        return np.sort(self._sequence[: max(fits, _FEWEST_TARGETS)])

    def _full(self, scorer: Scorer, targets: np.ndarray) -> tuple[Outcomes, Ranking, np.ndarray]:
        held = self.holdout
        users, times = held.user[targets], held.time[targets]
        if self.catalogue == "store":
            candidates = self._candidates(targets).clip(0)
            ranking = scorer.rank(users, times, K, candidates=candidates)
            assert ranking.rank is not None
            values = _rank_metrics(ranking.rank, np.full(len(targets), self.size - 1))
            for kind, which in self._kinds:
                for name in (f"hit@{K}", f"ndcg@{K}"):
                    values[f"{kind}_{name}"] = np.where(which[targets], values[name], np.nan)
            hits = ranking.rows == candidates[:, :1]
        else:
            ranking = scorer.rank(users, times, max(BASKET_KS))
            hits, relevant = self._found(targets, ranking.rows, np.ones(len(held.wanted), bool))
            values = _list_metrics(hits, relevant, BASKET_KS)
            for kind, which in self._kinds:
                found, relevant = self._found(targets, ranking.rows, which)
                for name, value in _list_metrics(found, relevant, (K,)).items():
                    values[f"{kind}_{name}"] = np.where(relevant > 0, value, np.nan)
        return self._spread(targets, values), ranking, hits

    def _sampled(
        self, scorer: Scorer, targets: np.ndarray, scores: np.ndarray | None = None
    ) -> Outcomes:
        held, candidates = self.holdout, self._candidates(targets)
        if scores is None:
            scores = scorer.pairs(held.user[targets], held.time[targets], candidates.clip(0))
        scores = np.where(candidates >= 0, scores, -np.inf)
        rank = metrics.rank_of(scores, candidates, score=scores[:, 0], column=candidates[:, 0])
        rivals = (candidates[:, 1:] >= 0).sum(axis=1)
        values = _rank_metrics(rank, rivals)
        contested = {f"sampled_{k}": np.where(rivals > 0, v, np.nan) for k, v in values.items()}
        return self._spread(targets, contested)

    def _spread(self, targets: np.ndarray, values: Outcomes) -> Outcomes:
        spread = {name: np.full(len(self.holdout), np.nan) for name in values}
        for name, value in values.items():
            spread[name][targets] = value
        return spread

    def _found(
        self, targets: np.ndarray, lists: np.ndarray, which: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where the lists hold the wanted items that `which` marks, and how many each wanted."""
        owner, position = ragged.members(self.holdout.starts, targets)
        owner, wanted = owner[which[position]], self.holdout.wanted[position[which[position]]]
        line, place = np.nonzero((lists[owner] == wanted[:, None]) & (wanted[:, None] >= 0))
        hits = np.zeros((len(targets), max(BASKET_KS)), dtype=bool)
        hits[owner[line], place] = True
        return hits, np.bincount(owner, minlength=len(targets))

    def _candidates(self, targets: np.ndarray) -> np.ndarray:
        """int32 [., 100]: the true store, then stores that its user never ordered from, or -1.

        They are drawn in blocks of the sampling sequence, and only as far as a sample reaches.
        """
        held = self.holdout
        if held.negatives is not None:
            return np.column_stack([held.wanted[targets], held.negatives[targets]])
        while (first := len(self._negatives) * _BLOCK) < len(targets):
            block = np.sort(self._sequence[first : first + _BLOCK])
            rng = np.random.default_rng([self.seed, 2, len(self._negatives)])
            drawn = self._sampler.draw_distinct(held.user[block], rng, NEGATIVES)
            self._negatives.append((block, drawn))
        blocks, drawn = map(np.concatenate, zip(*self._negatives, strict=True))
        sequence = np.argsort(blocks)
        rows = sequence[np.searchsorted(blocks, targets, sorter=sequence)]
        return np.column_stack([held.wanted[targets], drawn[rows]])

    @functools.cached_property
    def _sampler(self) -> NegativeSampler:
        held = self.holdout
        return NegativeSampler(held.history, also=(held.user, held.wanted))

    @functools.cached_property
    def _repeats(self) -> np.ndarray:
        """For each element of `wanted`, whether its user had it before."""
        held = self.holdout
        users = np.repeat(held.user, np.diff(held.starts))
        had = held.history.counts("user", self.catalogue)[users, held.wanted.clip(0)]
        return (had > 0) & (held.wanted >= 0)

    @property
    def _kinds(self) -> tuple[tuple[str, np.ndarray], ...]:
        return ("repeat", self._repeats), ("new", ~self._repeats)


def _rank_metrics(rank: np.ndarray, rivals: np.ndarray) -> Outcomes:
    hits, one = rank[:, None] == np.arange(K), np.ones_like(rank)
    return {
        f"hit@{K}": metrics.hit(hits, one),
        f"ndcg@{K}": metrics.ndcg(hits, one),
        "mrr": metrics.reciprocal_rank(rank),
        "auc": metrics.auc(rank, rivals),
    }


def _list_metrics(hits: np.ndarray, relevant: np.ndarray, ks: tuple[int, ...]) -> Outcomes:
    named = {"recall": metrics.recall, "ndcg": metrics.ndcg, "phr": metrics.hit}
    return {f"{name}@{k}": f(hits[:, :k], relevant) for k in ks for name, f in named.items()}
