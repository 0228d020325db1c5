"""A run's figures as a table on standard output."""

from collections.abc import Mapping
from typing import Any

from reco_core.evaluation.measure import caveats

_SHOWN = (
    *("hit@10", "recall@10", "ndcg@10", "phr@10", "mrr", "auc"),
    *("repeat_ndcg@10", "new_ndcg@10", "sampled_hit@10", "sampled_ndcg@10"),
    *("coverage@10", "calibration_error@10"),
)


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """The test figures, or the validation figures where nothing was held out for a test."""
    import rich.box
    import rich.console
    import rich.table

    part = "test" if metrics["test"] else "valid"
    own, data = metrics[part], metrics["data"]
    table = rich.table.Table("", box=rich.box.SIMPLE_HEAD, show_edge=False)
    columns = {metrics["model"]: own} | {k: v[part] for k, v in metrics["baselines"].items()}
    for name in columns:
        table.add_column(name)
    for key in filter(own.__contains__, _SHOWN):
        table.add_row(key, *(_cell(figures, key) for figures in columns.values()))
    console = rich.console.Console(markup=False, emoji=False, highlight=False, width=120)
    targets = f"{own['targets']:,} {'test' if part == 'test' else 'validation'} targets"
    console.print(f"{data['source']}: {targets}, with 95% intervals", soft_wrap=True)
    console.print(table)
    for sentence in caveats(own):
        console.print(sentence, soft_wrap=True)


def _cell(figures: Mapping[str, float], key: str) -> str:
    if key not in figures:
        return ""
    interval = figures.get(f"{key}_interval")
    return f"{figures[key]:.4f}" + ("" if interval is None else f" +-{interval:.4f}")
