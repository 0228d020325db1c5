"""Turns whatever `--data` names into a `Dataset`, and reads side tables and times alike.

A source becomes `Sheet`s, whose headers give the `Roles`; the chosen columns load as `Cells` and
join into `Lines`; `log` cleans those into orders. Nothing here imports JAX.
"""

from reco_core.reading.ids import id_text
from reco_core.reading.sources import read_dataset, read_successor
from reco_core.reading.tables import parse_times, read_table
from reco_core.reading.times import zone_of

__all__ = ["id_text", "parse_times", "read_dataset", "read_successor", "read_table", "zone_of"]
