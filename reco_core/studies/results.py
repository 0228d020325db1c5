"""What a study keeps of each model's runs, and the figures that follow from it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from reco_core.evaluation.summary import Outcomes, summarise
from reco_core.run import Run
from reco_core.studies.plan import Trial
from reco_core.studies.significance import across_seeds


class Record(NamedTuple):
    """A finished run, without its weights and data."""

    metrics: Mapping[str, Any]
    outcomes: Mapping[str, Outcomes]
    epochs: list[dict[str, Any]]

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls(run.metrics, run.outcomes, run.epochs)

    @property
    def seconds(self) -> float:
        """Spent in training steps; NaN for a model that takes none."""
        return sum(line["train_seconds"] for line in self.epochs) if self.epochs else np.nan


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One model, with the settings that validated best."""

    label: str
    chosen: Trial
    seeds: Sequence[Record]
    trials: Sequence[tuple[Trial, Record]]
    """Each finished point of the sweep, with the first seed."""

    def values(self, part: str, metric: str) -> np.ndarray:
        """float [seeds, T]."""
        return np.stack([record.outcomes[part][metric] for record in self.seeds])

    def outcomes(self, part: str) -> Outcomes:
        """Each target's mean over the seeds, beside its user and period."""
        return {
            key: value if key in ("user", "period") else across_seeds(self.values(part, key))
            for key, value in self.seeds[0].outcomes[part].items()
        }

    def figures(self, part: str) -> dict[str, float]:
        """The means of the seeds' figures, with `_interval` over users and `_seed_sd`."""
        each = [record.metrics[part] for record in self.seeds]
        outcomes = self.outcomes(part)
        pooled = summarise({k: v for k, v in outcomes.items() if k in each[0]}, outcomes["user"])
        figures = {}
        for key in each[0]:
            if key.endswith("_interval") or not all(key in one for one in each):
                continue
            values = [one[key] for one in each]
            figures[key] = values[0] if len(set(values)) == 1 else float(np.mean(values))
            if key in pooled:
                figures[f"{key}_interval"] = pooled[f"{key}_interval"]
                if len(values) > 1:
                    figures[f"{key}_seed_sd"] = float(np.std(values, ddof=1))
        return figures

    @property
    def seconds(self) -> float:
        return float(np.mean([record.seconds for record in self.seeds]))

    @property
    def epochs(self) -> float:
        return float(np.mean([len(record.epochs) for record in self.seeds]))
