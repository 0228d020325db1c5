"""Sequences of baskets, `{user: [basket, ...]}`, alone or split by user as the benchmarks are."""

import collections
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from reco_core.data import ragged
from reco_core.data.dataset import TEST, TRAIN, VALID, Dataset
from reco_core.data.orders import Column, Orders
from reco_core.errors import UserError
from reco_core.reading import files, ids
from reco_core.reading.cells import Cells, text_of
from reco_core.settings import ReadOptions

_PARTS = {"train": TRAIN, "validate": VALID, "validation": VALID, "valid": VALID, "test": TEST}
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_SHAPE = 'write {"user": [["item", ...], ...]}, with the oldest basket first'


def load(path: Path, encoding: str | None) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
            raise UserError(f"{path.name}: {key!r} comes twice; join its baskets in one list")
        return found

    files.check_size(path.name, path.stat().st_size, files.MAX_LOADED_BYTES)
    with files.text_stream(path, encoding) as stream:
        text = "".join(itertools.islice(iter(lambda: stream.read(2**20), ""), 2**11 + 1))
    files.check_size(path.name, len(text), files.MAX_LOADED_BYTES)
    if "\0" in text[:100]:
        raise files.wrong_encoding(path, encoding)
    if not (text := text.lstrip("\ufeff")) or text.isspace():
        raise UserError(f"{path.name}: the file is empty; export it again")
    try:
        return json.loads(
            text, object_pairs_hook=unique, parse_int=str, parse_constant=lambda _: ""
        )
    except json.JSONDecodeError as error:
        where = f"{path.name}:{error.lineno}"
        raise UserError(
            f"{where}: not JSON ({error.msg}, column {error.colno}); {_SHAPE}"
        ) from None
    except RecursionError:
        raise UserError(f"{path.name}: nested too deeply; {_SHAPE}") from None


def dataset(
    documents: Sequence[Any], name: str, options: ReadOptions, *, may_be_empty: bool = False
) -> Dataset:
    """The baskets of one or more documents. A user's baskets in a later one come later."""
    people: dict[str, list[Any]] = {}
    part_of: dict[str, int | None] = {}
    parts = [part for document in documents for part in _parts(document, name)]
    for title, users in sorted(parts, key=lambda part: _PARTS.get(part[0], TRAIN)):
        part = _PARTS.get(title)
        for raw, baskets in users.items():
            user = text_of(raw).strip()
            if not isinstance(baskets, _LISTS) or not all(isinstance(b, _LISTS) for b in baskets):
                raise UserError(f"{name}: user {user!r} has no list of baskets; {_SHAPE}")
            while part_of.setdefault(user, part) != part:
                user = f"{title}/{user}"
            people.setdefault(user, []).extend(baskets)
    if len({title == "" for title, _ in parts}) > 1:
        raise UserError(f"{name}: only some files are split by user; give one kind")
    people.pop("", None)
    orders, notes = _orders(people, name)
    if not len(orders) and not may_be_empty:
        raise UserError(f"{name}: no baskets; {_SHAPE}")
    user_part = None
    if parts[0][0]:
        user_part = np.array([part_of[user] for user in orders.users.ids], dtype=np.int8)
    vocabularies = {"user": orders.users, "item": orders.items}
    exact = [r for r, own in vocabularies.items() if ids.would_change(Cells.of_objects(own.ids), r)]
    return Dataset(
        orders,
        name,
        options=options.fill(exact_ids=",".join(exact)),
        notes=notes,
        user_part=user_part,
    )


def _parts(document: Any, name: str) -> list[tuple[str, Mapping[Any, Any]]]:
    if not isinstance(document, Mapping):
        raise UserError(f"{name}: not a map from users to baskets; {_SHAPE}")
    parts = [(str(k).strip().lower(), v) for k, v in document.items() if isinstance(v, Mapping)]
    if not any(title in _PARTS for title, _ in parts):
        return [("", document)]
    for key, users in document.items():
        if str(key).strip().lower() not in _PARTS or not isinstance(users, Mapping):
            raise UserError(f"{name}: {key!r} is not a part; keep to train, validate and test")
    return parts


def _orders(people: dict[str, list[Any]], name: str) -> tuple[Orders, tuple[str, ...]]:
    """The orders, and notes on what was left out."""
    baskets = [basket for own in people.values() for basket in own]
    flat = [item for basket in baskets for item in basket]
    kinds = set(map(type, flat))
    if any(issubclass(kind, (*_LISTS, Mapping, bool)) for kind in kinds):
        raise UserError(f"{name}: a basket holds something that is not an item's id; {_SHAPE}")
    item = Cells.of(pa.array(flat, pa.string())) if kinds == {str} else Cells.of_objects(flat)
    real = ~item.blank
    basket = np.repeat(np.arange(len(baskets)), [len(one) for one in baskets])[real]
    owner = np.repeat(np.arange(len(people)), [len(own) for own in people.values()])
    opens = ragged.run_starts(basket)
    place = ragged.places(owner[basket[opens]])
    orders = Orders.from_lines(
        user=Column(owner[basket], list(people)),
        item=Column(item.codes[real], item.objects),
        time=place[np.cumsum(opens) - 1],
        clock="position",
    )
    lost = {"blank items": np.count_nonzero(~real), "empty baskets": len(baskets) - len(place)}
    return orders, tuple(f"Left out {count:,} {what}." for what, count in lost.items() if count)
