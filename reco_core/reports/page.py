"""One HTML page that needs no other file, and runs no script."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from reco_core.data.dataset import Dataset
from reco_core.reports.charts import COLOURS, Bars, Heat, Plot
from reco_core.reports.tables import Table

Card = Bars | Heat | Plot | Table


class Tile(NamedTuple):
    """A headline figure."""

    label: str
    value: str
    detail: str = ""


class Section(NamedTuple):
    title: str
    cards: Sequence[Card] = ()
    tiles: Sequence[Tile] = ()
    notes: Sequence[str] = ()


def render(
    title: str,
    dataset: Dataset,
    summary: str,
    sections: Sequence[Section],
    alerts: Sequence[str] = (),
) -> str:
    """Sections with nothing to show are left out."""
    shown = [section for section in sections if section.cards or section.tiles]
    return _template().render(
        title=title, dataset=dataset, summary=summary, sections=shown, alerts=alerts
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("reco_core.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["colours"] = COLOURS
    return environment.get_template("page.html")
