"""A study's results, as data frames, tables and files."""

import dataclasses
import functools
import io
from collections.abc import Mapping, Sequence

import pandas as pd

from reco_core import hosts
from reco_core.errors import UserError
from reco_core.evaluation.measure import caveats
from reco_core.reports import tables
from reco_core.reports.figures import PART_NAMES, by_period, metric_groups
from reco_core.run import Run
from reco_core.serving.output import write_csv
from reco_core.storage.workdir import REPORT
from reco_core.studies import folder
from reco_core.studies.options import StudyOptions
from reco_core.studies.page import render_study
from reco_core.studies.plan import pairs
from reco_core.studies.results import Result
from reco_core.studies.significance import Verdict, against_best
from reco_core.studies.tables import tables_of


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    results: Sequence[Result]
    failures: Mapping[str, str]
    """Why each run that failed did."""
    options: StudyOptions
    featured: Run
    """The first trained model's first run, whose inner values the report draws."""

    @property
    def part(self) -> str:
        """What the figures are of: "test", or "valid" where nothing was held out for a test."""
        return "test" if self.featured.metrics["test"] else "valid"

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        return metric_groups(self.featured.recipe.task.catalogue)

    @functools.cached_property
    def figures(self) -> dict[str, dict[str, float]]:
        """By model: means, each with its `_interval`, `_seed_sd` and corrected `_p`."""
        return {
            label: figures | {f"{k}_p": v[label].p for k, v in self.verdicts.items() if label in v}
            for label, figures in self._means.items()
        }

    @functools.cached_property
    def verdicts(self) -> dict[str, dict[str, Verdict]]:
        """By metric and then model: the paired test against the best of the other models."""
        users, verdicts = self.featured.outcomes[self.part]["user"], {}
        for key in (key for keys in self.groups.values() for key in keys):
            means = {label: one[key] for label, one in self._means.items() if key in one}
            outcomes = {result.label: result.values(self.part, key) for result in self.results}
            verdicts[key] = against_best(means, outcomes, users)
        return verdicts

    @functools.cached_property
    def period_figures(self) -> dict[str, dict[str, dict[str, float]]]:
        """By model and then period."""
        return {result.label: by_period(result.outcomes(self.part)) for result in self.results}

    @property
    def table(self) -> pd.DataFrame:
        """`results.csv`: a row for each model that finished. Bare keys are test means."""
        metric, rows = self.options.metric, []
        for result in self.results:
            verdict = self.verdicts[metric].get(result.label)
            rows.append(
                {"model": result.label}
                | self._named(self.figures[result.label])
                | {f"valid_{metric}": result.figures("valid").get(metric)}
                | {"rival": verdict and verdict.rival, "seeds": len(result.seeds)}
                | {"epochs": result.epochs, "train_seconds": result.seconds}
                | {"settings": " ".join(pairs(result.chosen.settings))}
            )
        return pd.DataFrame(rows)

    @property
    def periods(self) -> pd.DataFrame:
        """`periods.csv`: a row for each model and period. Empty for baskets."""
        return pd.DataFrame(
            {"model": label, "period": period} | self._named(figures)
            for label, periods in self.period_figures.items()
            for period, figures in periods.items()
        )

    @property
    def sweep(self) -> pd.DataFrame:
        """`sweep.csv`: a row for each point of the sweep, with the first seed."""
        keys = [key for keys in self.groups.values() for key in keys]
        return pd.DataFrame(
            {"model": result.label, **trial.swept, "chosen": trial is result.chosen}
            | {f"valid_{k}": record.metrics["valid"].get(k) for k in keys}
            | {k: record.metrics["test"][k] for k in keys if k in record.metrics["test"]}
            | {"train_seconds": record.seconds}
            for result in self.results
            for trial, record in result.trials
        )

    @property
    def sentences(self) -> list[str]:
        """What was measured, and what was not."""
        recipe, counts = self.featured.recipe, self.featured.metrics[self.part]
        seeds, targets = self.options.seeds, counts["targets"]
        said = [
            f"{recipe.dataset.source}: {recipe.split.description}.",
            f"Means over {targets:,} {PART_NAMES[self.part]} targets and {seeds} "
            f"seed{'s' * (seeds > 1)}, with 95% intervals over users.",
            *caveats(counts | {"ranked_targets": targets, "sampled_targets": targets}),
        ]
        sampled: dict[str, list[str]] = {}
        for result in self.results:
            own = result.seeds[0].metrics[self.part]
            sizes = {key: own[key] for key in own if key.endswith("ed_targets") or key == "targets"}
            for sentence in caveats(sizes):
                sampled.setdefault(sentence, []).append(result.label)
        return said + [
            sentence if len(labels) == len(self.results) else f"{', '.join(labels)}: {sentence}"
            for sentence, labels in sampled.items()
        ]

    def show(self) -> None:
        """Prints the tables."""
        if hosts.is_leader():
            tables.show([*self.sentences, *self.alerts], tables_of(self))

    def raise_failures(self) -> None:
        if self.failures:
            raise UserError(
                f"{', '.join(self.failures)} failed, as told above; the finished runs are kept, "
                "so mend the cause and run the same command again"
            )

    @property
    def alerts(self) -> list[str]:
        return [f"{name} failed: {cause}" for name, cause in self.failures.items()]

    def markdown(self) -> str:
        return tables.markdown([*self.sentences, *self.alerts], tables_of(self))

    def latex(self) -> str:
        return tables.latex([*self.sentences, *self.alerts], tables_of(self))

    def html(self) -> str:
        return render_study(self)

    def files(self) -> dict[str, bytes]:
        """What a workdir gets, by name."""
        texts = {folder.MARKDOWN: self.markdown(), folder.LATEX: self.latex(), REPORT: self.html()}
        files = {name: text.encode() for name, text in texts.items()}
        frames = {
            folder.RESULTS: self.table,
            folder.PERIODS: self.periods,
            folder.SWEEP: self.sweep,
        }
        for name, frame in frames.items():
            if len(frame):
                write_csv(frame, stream := io.BytesIO())
                files[name] = stream.getvalue()
        return files

    def __repr__(self) -> str:
        return self.markdown()

    @functools.cached_property
    def _means(self) -> dict[str, dict[str, float]]:
        return {result.label: result.figures(self.part) for result in self.results}

    def _named(self, figures: Mapping[str, float]) -> dict[str, float]:
        prefix = "" if self.part == "test" else "valid_"
        return {prefix + key: value for key, value in figures.items()}
