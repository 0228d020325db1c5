"""The commands and their flags. Nothing here imports JAX."""

import dataclasses
from typing import NamedTuple

from reco_core.settings import Config, ReadOptions, RunOptions, Settings, setting
from reco_core.studies.options import StudyOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Common(Settings):
    workdir: str | None = setting(None, "The folder that holds the run.")
    plugin: str | None = setting(None, "A Python file that adds a model of your own.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Data(Settings):
    data: str | None = setting(
        None, "An order log (CSV, TSV, Parquet, xlsx; a glob or a list), JSON baskets, or 'demo'."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Settings):
    model: str | None = setting(None, "The model; with --help, lists its settings too.")
    init_from: str | None = setting(None, "An earlier run's workdir, to start from its weights.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output(Settings):
    output: str | None = setting(None, "A .csv or .parquet file. Default: standard output.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lists(Settings):
    k: int = setting(10, "The length of each list.", low=1)
    names: bool = setting(False, "Adds a column with the name beside each id.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context(Settings):
    time: str | None = setting(None, "The local time; 12:30 alone is today. Default: now.")
    history: str | None = setting(None, "More orders, of known or new users, for this call.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recommend(Settings):
    user: str | None = setting(None, "One user. With neither this nor --queries, everyone.")
    queries: str | None = setting(None, "A table with a user column and, for stores, a time.")
    allow: str | None = setting(None, "A table of what may be offered, overall or by user or time.")
    deny: str | None = setting(None, "A table of what may not be offered, laid out like --allow.")
    only: str | None = setting(
        None, "What the user has, or has not, had.", choices=("new", "repeat")
    )
    reasons: bool = setting(False, "Adds a column that says why.")
    measured: bool = setting(False, "Uses the history before the test orders, as measured.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Score(Settings):
    pairs: str | None = setting(None, "A table of users with the store or item to score.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Similar(Settings):
    to: str | None = setting(None, "One store's or item's id. Default: each of them.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluate(Settings):
    data: str | None = setting(None, "Orders after the log's end. Default: the run's test part.")
    output: str | None = setting(None, "A JSON file for every figure.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Export(Settings):
    output: str | None = setting(None, "The folder to write.")


class Command(NamedTuple):
    summary: str
    groups: tuple[type[Settings], ...]
    required: tuple[str, ...] = ("workdir",)

    @property
    def trains(self) -> bool:
        return Config in self.groups


COMMANDS = {
    "train": Command(
        "Fits a model, measures it on held-out orders beside simple baselines, and saves it.",
        (Data, Common, Train, RunOptions, Config, ReadOptions),
        ("data", "workdir"),
    ),
    "recommend": Command(
        "Writes top-k lists.", (Common, Recommend, Context, Lists, Output, ReadOptions)
    ),
    "evaluate": Command("Measures a saved model on later orders.", (Common, Evaluate, ReadOptions)),
    "score": Command(
        "Scores given pairs, such as another system's candidates.",
        (Common, Score, Context, Output, ReadOptions),
        ("workdir", "pairs"),
    ),
    "similar": Command("Lists what is most alike.", (Common, Similar, Lists, Output)),
    "compare": Command(
        "Trains several models on one split, and writes tables, tests and plots.",
        (Data, Common, StudyOptions, Train, RunOptions, Config, ReadOptions),
        ("data", "workdir"),
    ),
    "export": Command(
        "Writes embeddings with raw ids, and a scorer that needs only JAX.",
        (Common, Export),
        ("workdir", "output"),
    ),
}
