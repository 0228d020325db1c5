"""A study's report."""

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reco_core.studies.comparison import Comparison


def render_study(study: "Comparison") -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{html.escape(study.markdown())}</pre>"
