"""What each command does with its flags: one call of the Python interface, and its output."""

import contextlib
import json
import os
import sys
from typing import Any

import pandas as pd

from reco_core.cli import terminal
from reco_core.errors import UserError, notices
from reco_core.recommender import Recommender
from reco_core.serving.output import check_suffix, write_csv, write_table
from reco_core.storage import files
from reco_core.storage.workdir import METRICS, RUN

Kind = type[Recommender]


def train(kind: Kind, data: str, workdir: str, **settings: Any) -> None:
    terminal.show_metrics(kind.fit(data, workdir=workdir, **settings).metrics)
    notices.info("Saved in %s, with its report.html.", workdir)


def recommend(
    kind: Kind,
    workdir: str,
    output: str | None = None,
    user: str | None = None,
    measured: bool = False,
    **options: Any,
) -> None:
    recommender = _load(kind, workdir, output)
    _write((recommender.measured if measured else recommender).recommend(user, **options), output)


def score(kind: Kind, workdir: str, output: str | None = None, **options: Any) -> None:
    _write(_load(kind, workdir, output).score(**options), output)


def similar(kind: Kind, workdir: str, output: str | None = None, **options: Any) -> None:
    _write(_load(kind, workdir, output).similar(**options), output)


def evaluate(kind: Kind, workdir: str, output: str | None = None, **options: Any) -> None:
    if output is not None:
        if not output.lower().endswith(".json"):
            raise UserError(f"--output={output} is not JSON; end it in .json")
        own = (os.path.realpath(files.located(workdir) / name) for name in (RUN, METRICS))
        if os.path.realpath(files.located(output)) in own:
            raise UserError(f"--output={output} is part of the run; choose another file")
    metrics = kind.load(workdir).evaluate(**options)
    if output is not None:
        files.write_text(output, json.dumps(metrics, indent=2) + "\n")
    terminal.show_metrics(metrics)


def export(kind: Kind, workdir: str, output: str) -> None:
    kind.load(workdir).export(output)
    notices.info("Exported to %s; its export.json says how to load the scorer.", output)


def compare(kind: Kind, **options: Any) -> None:
    study = kind.compare(**options)
    study.show()
    study.raise_failures()


def _load(kind: Kind, workdir: str, output: str | None) -> Recommender:
    if output is not None:
        check_suffix(output)
    return kind.load(workdir)


def _write(table: pd.DataFrame, output: str | None) -> None:
    if output is not None:
        write_table(table, output)
        notices.info("Wrote %s rows to %s.", f"{len(table):,}", output)
        return
    try:
        write_csv(table, sys.stdout.buffer)
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        with contextlib.suppress(OSError):
            sys.stdout.close()  # Or the exit would try to write the rest.
        raise UserError(
            f"standard output: cannot write ({error.strerror}); check the free space"
        ) from None
