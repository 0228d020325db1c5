"""DNNTSP's graphs and attention masks as packed tables, built once per user on the host."""

from typing import Any, NamedTuple

import numpy as np

from gloie_jax.histories import Histories
from gloie_jax.packing import Table
from reco_core.data import ragged

GAP_STEPS = 8


class Peaks(NamedTuple):
    """A row for each user."""

    weight: Any
    """The largest co-occurrence count, by which all of the user's edge weights are divided."""


class Edges(NamedTuple):
    """Two lines of a basket whose items also meet in other baskets. Both directions have a row.

    All other lines of a basket are joined with weight 1, as is each to itself. That needs no
    rows, so a basket's cost follows its size and not the square of it.
    """

    line: Any
    other_line: Any
    surplus: Any
    """The co-occurrence count, less 1."""


class Pairs(NamedTuple):
    """Two lines of one node, of which the later attends to the earlier."""

    line: Any
    earlier_line: Any


class Gaps(NamedTuple):
    """Up to `GAP_STEPS` consecutive baskets that lack an item, after a line that holds it."""

    line: Any
    misses: Any
    """How many baskets before the first of them lack the item."""
    steps: Any


def graph_tables(some: Histories) -> list[Table]:
    owner = some.nodes.user[some.lines.node]
    edges = _edges(some)
    peak = np.ones_like(some.users.real)
    np.maximum.at(peak, owner[edges.line], edges.surplus + 1)
    by_line = edges, _pairs(some), _gaps(some)
    return [
        Table(np.arange(len(peak)), Peaks(peak)),
        *(Table(owner[table.line], table) for table in by_line),
    ]


def _edges(some: Histories) -> Edges:
    lines = some.lines
    repeated = np.flatnonzero(some.nodes.times[lines.node] > 1)
    repeated = repeated[np.argsort(lines.basket[repeated], kind="stable")]
    later, earlier = _with_each_earlier(ragged.places(lines.basket[repeated]))
    one, other = repeated[later], repeated[earlier]
    meeting = lines.node[one] * len(lines.node) + lines.node[other]
    _, which, count = np.unique(meeting, return_inverse=True, return_counts=True)
    surplus = count[which] - 1
    rows = np.stack([one, other, surplus], axis=1)[surplus > 0]
    return Edges(*rows[:, [0, 1, 2, 1, 0, 2]].reshape(-1, 3).T)


def _pairs(some: Histories) -> Pairs:
    return Pairs(*_with_each_earlier(some.lines.hits))


def _with_each_earlier(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each element with each earlier one of its run, given their places in the runs."""
    position = np.arange(len(place))
    return ragged.spans(position - place, position)


def _gaps(some: Histories) -> Gaps:
    lines, nodes = some.lines, some.nodes
    misses_in_all = (some.users.baskets[nodes.user] - nodes.times)[lines.node]
    is_last = lines.hits + 1 == nodes.times[lines.node]
    length = np.where(is_last, misses_in_all, np.roll(lines.misses, -1)) - lines.misses
    line, piece = ragged.spans(np.zeros_like(length), -(-length // GAP_STEPS))
    done = piece * GAP_STEPS
    return Gaps(line, lines.misses[line] + done, np.minimum(length[line] - done, GAP_STEPS))
