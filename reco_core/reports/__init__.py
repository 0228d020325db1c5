"""Self-contained HTML pages."""

import html
import json

from reco_core.run import Run
from reco_core.serving.scorer import Scorer


def render_run(run: Run, scorer: Scorer | None = None, *, pictures: bool = True) -> str:
    figures = html.escape(json.dumps(run.metrics, indent=2))
    return f"<!doctype html><meta charset=utf-8><pre>{figures}</pre>"
