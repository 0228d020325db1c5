"""Self-contained HTML pages, and the tables and charts in them."""

from reco_core.reports.run_page import render_run

__all__ = ["render_run"]
