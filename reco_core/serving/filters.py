"""What each query may be offered. Filters become a mask, which applies before the top k."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError, notices
from reco_core.serving.queries import Queries, Reader, is_list, is_table
from reco_core.serving.scorer import Mask

ONLY = ("new", "repeat")

Members = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From query numbers [B] to their lists' entries: each one's place in B, and its catalogue row."""


def candidate_mask(
    reader: Reader, catalogue: Entity, queries: Queries, allow: Any, deny: Any, only: str | None
) -> Mask | None:
    """`allow` and `deny` are ids, ids for each query, a map from user to ids, or a table or file.

    A table has the catalogue's column, and is per query if it also has `user`, `time` or both.
    A query that an allow list does not mention is allowed nothing.
    """
    if only is not None and only not in ONLY:
        raise UserError(f"--only={only} is not allowed; choose one of {', '.join(ONLY)}")
    rules = [
        (_listed(reader, catalogue, queries, listed, flag), flag == "allow")
        for listed, flag in ((allow, "allow"), (deny, "deny"))
        if listed is not None
    ]
    if only is not None:
        users = reader.log.users.rows(queries.users)
        rules.append((lambda batch: had(reader.log, catalogue, users[batch]), only == "repeat"))
    size = len(reader.log.vocabulary(catalogue))

    def passes(numbers: np.ndarray, members: Members, wanted: bool) -> np.ndarray:
        passed = np.full((len(numbers), size), not wanted)
        passed[members(numbers)] = wanted
        return passed

    def mask(numbers: np.ndarray) -> np.ndarray:
        return functools.reduce(np.logical_and, (passes(numbers, *rule) for rule in rules))

    return mask if rules else None


def had(log: Orders, catalogue: Entity, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each time that one of these users had a store or item: the place in `users`, and its row.

    An unknown user, -1, has had nothing.
    """
    first = log.user_starts[users]
    end = np.where(users < 0, first, log.user_starts[users + 1])
    if catalogue == "item":
        first, end = log.starts[first], log.starts[end]
    owner, position = ragged.spans(first, end)
    return owner, (log.item if catalogue == "item" else log.store)[position]


def _listed(reader: Reader, catalogue: Entity, queries: Queries, listed: Any, flag: str) -> Members:
    columns = _columns(reader, catalogue, listed, len(queries.users))
    if "user" in columns and (columns["user"] == "").any():
        raise UserError(
            f"--{flag} has a row with no user; fill it in, or drop the column to cover everyone"
        )
    rows = reader.log.vocabulary(catalogue).rows(columns[catalogue])
    if unknown := set(columns[catalogue][rows < 0]):
        notices.warning(
            "--%s names %d %s id(s) that the model does not know, such as %r.",
            *(flag, len(unknown), catalogue, min(unknown)),
        )
    owner, of = _keys(columns, len(rows), queries)
    if len(rows) and not np.isin(of, owner).any():
        strangers = "user" in columns and (reader.log.users.rows(columns["user"]) < 0).all()
        if strangers or "time" in columns:
            notices.warning(
                "--%s is by %s, and none of its rows is for a query of this call.",
                *(flag, "user" if strangers else "time"),
            )
    owner, rows = owner[rows >= 0], rows[rows >= 0]
    starts = ragged.starts_of(np.bincount(owner, minlength=of.max(initial=0) + 1))
    rows = rows[np.argsort(owner, kind="stable")]

    def members(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        place, position = ragged.members(starts, of[numbers])
        return place, rows[position]

    return members


def _keys(
    columns: Mapping[str, np.ndarray], entries: int, queries: Queries
) -> tuple[np.ndarray, np.ndarray]:
    """A number for each entry and for each query, which is equal where the entry applies."""
    key = np.zeros(entries + len(queries.users), dtype=np.int64)
    asked = {"user": queries.users, "time": queries.times, "query": np.arange(len(queries.users))}
    for name in filter(columns.__contains__, asked):
        codes, distinct = pd.factorize(np.concatenate([columns[name], asked[name]]))
        key = pd.factorize(key * len(distinct) + codes)[0]
    return key[:entries], key[entries:]


def _columns(reader: Reader, catalogue: Entity, listed: Any, queries: int) -> dict[str, np.ndarray]:
    mapped = isinstance(listed, Mapping)
    by_column = mapped and catalogue in listed and listed.keys() <= {catalogue, "user", "time"}
    if isinstance(listed, str | os.PathLike) or is_table(listed) or by_column:
        return reader.table(listed, [catalogue], ["user", *["time"] * reader.timed])
    if mapped:
        name, owners, lists = "user", reader.ids(listed.keys(), "user"), listed.values()
    elif isinstance(listed, list | tuple) and listed and is_list(listed[0]):
        if len(listed) != queries:
            raise UserError(f"{len(listed)} lists for {queries} queries; give one list for each")
        name, owners, lists = "query", np.arange(queries), listed
    else:
        return {catalogue: reader.ids(listed, catalogue)}
    texts = [reader.ids(one, catalogue) for one in lists]
    return {
        name: np.repeat(owners, [len(one) for one in texts]),
        catalogue: np.concatenate([np.zeros(0, dtype=object), *texts]),
    }
