"""Folders in the layouts of two public takeaway sets: MT-small and Meituan's TRD."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from reco_core.data import ragged
from reco_core.data.dataset import Dataset
from reco_core.data.orders import Column, Orders
from reco_core.data.periods import DAY
from reco_core.errors import UserError
from reco_core.reading import delimited, items, log
from reco_core.reading.cells import Cells
from reco_core.reading.lines import Lines
from reco_core.reading.roles import Roles
from reco_core.reading.sheets import Sheet
from reco_core.settings import ReadOptions

NEGATIVES = 99
_MT_FILES = ("train_data.csv", "valid_data.csv", "test_data.csv")
_MT_COLUMNS = ("user", "res", "itemlst", "label", "hour", "sample_num")


def dataset(folder: Path, catalogue: str, options: ReadOptions) -> Dataset | None:
    """The folder's orders, or None if it is in neither layout."""
    if (folder / _MT_FILES[0]).is_file():
        return _mt_small(folder)
    if (folder / "orders_train.txt").is_file():
        return _trd(folder, catalogue, options)
    return None


def _load(path: Path, names: Sequence[str]) -> tuple[Sheet, list[Cells]]:
    if not path.is_file():
        raise UserError(f"{path}: no such file; this layout needs it")
    finder = Roles(ReadOptions(user_column=names[0]))
    sheet = delimited.of_text(path, finder, None)
    for name in names:
        if name not in sheet.header:
            raise UserError(f"{path.name}: no column {name!r}; this layout has {', '.join(names)}")
    return sheet, sheet.load([sheet.header.index(name) for name in names])


def _trd(folder: Path, catalogue: str, options: ReadOptions) -> Dataset:
    headers = {"user": "user_id", "order": "wm_order_id", "time": "order_timestamp"}
    headers |= {"store": "wm_poi_id"} if catalogue == "store" else {}
    sheet, cells = _load(folder / "orders_train.txt", list(headers.values()))
    columns, size = dict(zip(headers, cells, strict=True)), len(cells[0])
    lines = Lines([sheet], headers, columns, np.array([0, size]), np.arange(size, dtype=np.int32))
    if (dishes := folder / "orders_spu_train.txt").is_file() or catalogue == "item":
        _, (order, item) = _load(dishes, ["wm_order_id", "wm_food_spu_id"])
        own = columns["order"]
        code = pc.index_in(order.values, own.values).fill_null(-1).to_numpy()[order.codes]
        row_of = np.full(len(own.values) + 1, -1)
        row_of[own.codes] = np.arange(size)
        row = row_of[code]
        bare = np.flatnonzero(np.bincount(code[row >= 0], minlength=len(row_of))[own.codes] == 0)
        lines.keep(np.concatenate([row[row >= 0], bare]))
        lines.columns["item"] = Cells.concat([item[row >= 0], Cells.blanks(len(bare))])
        headers["item"] = "wm_food_spu_id"
    found = log.dataset(lines, catalogue, options.fill(timezone="Asia/Shanghai"), None)
    return dataclasses.replace(found, source=folder.resolve().name)


def _whole_numbers(sheet: Sheet, name: str, cells: Cells, most: int) -> np.ndarray:
    allowed = {f"{n}{end}": n for n in range(most + 1) for end in ("", ".0")}
    numbers = np.array([allowed.get(text, -1) for text in cells.objects], int)[cells.codes]
    if (numbers < 0).any():
        where = sheet.where(int(numbers.argmin()))
        raise UserError(f"{where}: {name} is not a whole number from 0 to {most}; mend it")
    return numbers


def _mt_part(path: Path, day: int) -> tuple[list[Cells], np.ndarray, np.ndarray, Cells]:
    """A file's orders (user, store, items) and times; then each negative's order and store."""
    sheet, cells = _load(path, _MT_COLUMNS if day else _MT_COLUMNS[:-1])
    user, store, listed, label, hour = cells[:5]
    ordered = _whole_numbers(sheet, "label", label, 1) == 1
    time = day * DAY + _whole_numbers(sheet, "hour", hour, 23)[ordered] * 3600
    if not len(time):
        raise UserError(f"{path.name}: no row has the label 1; copy the file again")
    owner, drawn = np.zeros(0, dtype=int), Cells.blanks(0)
    if day:
        group = cells[5].codes
        if (wrong := np.bincount(group, weights=ordered)[group] != 1).any():
            where = sheet.where(int(wrong.argmax()))
            raise UserError(f"{where}: this sample_num needs exactly one row with the label 1")
        owner, drawn = np.argsort(group[ordered])[group[~ordered]], store[~ordered]
    return [user[ordered], store[ordered], listed[ordered]], time, owner, drawn


def _mt_small(folder: Path) -> Dataset:
    parts = [_mt_part(folder / name, day) for day, name in enumerate(_MT_FILES)]
    columns, times, owners, drawn = zip(*parts, strict=True)
    user, store, listed = (Cells.concat(column) for column in zip(*columns, strict=True))
    time = np.concatenate(times)
    row, item = items.split(listed, ",")
    assert row is not None
    orders = Orders.from_lines(
        user=Column(user.codes[row], user.objects),
        store=Column(store.codes[row], store.objects),
        item=Column(np.where(item.blank, -1, item.codes), item.objects),
        time=time[row],
        order=row,
    )
    first = ragged.starts_of(np.array([len(one) for one in times]))
    owner = np.concatenate([own + start for own, start in zip(owners, first[:-1], strict=True)])
    negative, by_owner = Cells.concat(drawn), np.argsort(owner, kind="stable")
    rows = orders.stores.rows(negative.objects)[negative.codes][by_owner]
    table = ragged.table(owner[by_owner] - first[1], rows, (first[3] - first[1], NEGATIVES), -1)
    sequence = np.lexsort((time, orders.users.rows(user.objects)[user.codes]))
    return Dataset(
        orders,
        folder.resolve().name,
        notes=("Read the MT-small layout, with its own split and sampled negatives.",),
        negatives=table[sequence[sequence >= first[1]] - first[1]],
    )
