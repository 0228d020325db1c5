"""Self-contained HTML pages."""

import html
import json

from reco_core.run import Run


def render_run(run: Run) -> str:
    figures = html.escape(json.dumps(run.metrics, indent=2))
    return f"<!doctype html><meta charset=utf-8><pre>{figures}</pre>"
