"""Which figures are shown, under what names, and how they divide by period."""

from collections.abc import Mapping

import numpy as np

from reco_core.data.periods import PERIODS
from reco_core.data.splits import Catalogue
from reco_core.evaluation.evaluator import BASKET_KS
from reco_core.evaluation.summary import Outcomes, summarise
from reco_core.reports.tables import Table, figure_table

_RANKS = ("hit@10", "ndcg@10", "mrr", "auc")
_WORDS = {"ndcg": "NDCG", "mrr": "MRR", "auc": "AUC", "phr": "PHR"}
PART_NAMES = {"test": "test", "valid": "validation"}


def metric_groups(catalogue: Catalogue) -> dict[str, tuple[str, ...]]:
    """Keys of `metrics.json` that have a value for each target, under a title for each table."""
    groups: dict[str, tuple[str, ...]]
    if catalogue == "store":
        sampled = tuple(f"sampled_{key}" for key in _RANKS)
        groups, found = {"All stores ranked": _RANKS, "Among 1 + 99 stores": sampled}, "hit"
    else:
        groups = {f"Top {k}": (f"recall@{k}", f"ndcg@{k}", f"phr@{k}") for k in BASKET_KS}
        found = "recall"
    kinds = tuple(f"{kind}_{key}@10" for kind in ("repeat", "new") for key in (found, "ndcg"))
    return groups | {"Repeat or new": kinds}


def metric_name(key: str) -> str:
    """
    >>> metric_name("sampled_ndcg@10"), metric_name("new_hit@10")
    ('Sampled NDCG@10', 'New Hit@10')
    """
    name, at, k = key.partition("@")
    return " ".join(_WORDS.get(word, word.title()) for word in name.split("_")) + at + k


def group_tables(
    groups: Mapping[str, tuple[str, ...]],
    figures: Mapping[str, Mapping[str, float]],
    note: str = "",
) -> list[Table]:
    """A table of the models' figures for each of `metric_groups` that was measured."""
    tables = [
        figure_table(
            title, {k: metric_name(k.removeprefix("sampled_")) for k in keys}, figures, note
        )
        for title, keys in groups.items()
    ]
    return [table for table in tables if len(table.header) > 1]


def by_period(outcomes: Outcomes) -> dict[str, dict[str, float]]:
    """The figures of each period that has targets. Baskets have no periods."""
    metrics = {key: value for key, value in outcomes.items() if key not in ("user", "period")}
    figures = {}
    for period in np.unique(outcomes.get("period", [])):
        here = outcomes["period"] == period
        means = summarise({k: v[here] for k, v in metrics.items()}, outcomes["user"][here])
        figures[PERIODS[period]] = {"targets": int(here.sum()), **means}
    return figures
