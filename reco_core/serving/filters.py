"""What each query may be offered. Filters become a mask, which applies before the top k."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from reco_core.data.orders import Entity
from reco_core.errors import UserError, notices
from reco_core.serving.queries import Queries, Reader, ids
from reco_core.serving.scorer import Mask

ONLY = ("new", "repeat")


def candidate_mask(
    reader: Reader, catalogue: Entity, queries: Queries, allow: Any, deny: Any, only: str | None
) -> Mask | None:
    """`allow` and `deny` are ids, a map from user to ids, or a table or file.

    A table has the catalogue's column, and is per query if it also has `user`, `time` or both.
    A query that an allow list does not mention is allowed nothing.
    """
    if only is not None and only not in ONLY:
        raise UserError(f"--only={only} is not allowed; choose one of {', '.join(ONLY)}")
    rules = []
    for listed, wanted in ((allow, True), (deny, False)):
        if listed is not None:
            rules.append((*_lists(reader, catalogue, queries, listed), wanted))
    if only is not None:
        log = reader.log
        users = log.users.rows(queries.users)
        asked = np.zeros(len(log.users) + 1, dtype=bool)
        asked[users] = True
        had = log.select(asked[log.user]).counts("user", catalogue)
        had.resize((had.shape[0] + 1, had.shape[1]))
        rules.append((had, users, only == "repeat"))
    if not rules:
        return None

    def mask(numbers: np.ndarray) -> np.ndarray:
        allowed = [(lists[of[numbers]].toarray() > 0) == wanted for lists, of, wanted in rules]
        return np.logical_and.reduce(allowed)

    return mask


def _lists(
    reader: Reader, catalogue: Entity, queries: Queries, listed: Any
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """The distinct lists as rows, the last of them empty, and each query's row (-1 for none)."""
    columns = _columns(reader, catalogue, listed)
    vocabulary = reader.log.vocabulary(catalogue)
    rows = vocabulary.rows(columns[catalogue])
    if len(unknown := set(columns[catalogue][rows < 0])):
        notices.warning(
            "A filter names %d %s id(s) that the model does not know, such as %r.",
            *(len(unknown), catalogue, min(unknown)),
        )
    key = np.zeros(len(rows) + len(queries.users), dtype=np.int64)
    for name, asked in (("user", queries.users), ("time", queries.times)):
        if name in columns:
            codes, distinct = pd.factorize(np.concatenate([columns[name], asked]))
            key = pd.factorize(key * len(distinct) + codes)[0]
    lists = int(key[: len(rows)].max(initial=-1)) + 1
    owner, of = key[: len(rows)][rows >= 0], key[len(rows) :]
    shape = lists + 1, len(vocabulary)
    matrix = scipy.sparse.csr_array(
        (np.ones(len(owner), np.float32), (owner, rows[rows >= 0])), shape
    )
    return matrix, np.where(of < lists, of, -1)


def _columns(reader: Reader, catalogue: Entity, listed: Any) -> Mapping[str, np.ndarray]:
    if isinstance(listed, str | os.PathLike) or hasattr(listed, "columns"):
        return reader.table(listed, [catalogue], ["user", *["time"] * reader.timed])
    if isinstance(listed, Mapping):
        lists = [ids(one) for one in listed.values()]
        users = np.repeat(ids(listed.keys()), [len(one) for one in lists])
        return {"user": users, catalogue: np.concatenate([ids(()), *lists])}
    return {catalogue: ids(listed)}
