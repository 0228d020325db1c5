"""Decides what kind of thing a source is, and hands it to its reader."""

import dataclasses
import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from reco_core.data.dataset import Dataset
from reco_core.data.orders import Orders
from reco_core.data.vocabulary import Vocabulary
from reco_core.errors import UserError
from reco_core.reading import baskets, delimited, files, items, layouts, log, public, sheets, times
from reco_core.reading.lines import Lines
from reco_core.reading.roles import Roles
from reco_core.settings import ReadOptions

DEFAULTS = ReadOptions()


def read_dataset(
    source: Any,
    catalogue: Literal["store", "item"],
    options: ReadOptions = DEFAULTS,
    *,
    inherited: ReadOptions | None = None,
) -> Dataset:
    """Reads an order log, for recommending stores or items.

    `source` is a path, glob, folder or list of files; `demo` or a public set's name; a pandas,
    Polars or Arrow table; `{user: [basket, ...]}`; or a `Dataset`. `inherited` is a training
    run's `Dataset.options`, which apply to a later file wherever they fit it.

    >>> read_dataset({"ann": [["tea", "jam"], ["tea"]]}, "item").orders.time.tolist()
    [0, 1]
    """
    check(options)
    found = _read(source, catalogue, options, inherited)
    if catalogue == "item":
        return _as_baskets(found)
    if len(found.orders) and not found.orders.stores:
        raise UserError(
            f"{found.source}: these baskets have no stores; "
            "use gloie, or give a log with user, store and time columns"
        )
    return found


def read_successor(
    source: Any, catalogue: Literal["store", "item"], options: ReadOptions, earlier: Dataset
) -> Dataset:
    """Reads the next log to train on as `earlier` was read, wherever that fits, and hands that on.

    A log without a separator in any item says nothing of whether the next one has lists.
    """
    inherited = earlier.options
    if not (inherited.item_separator or items.any_look_like_lists(earlier.orders.items.ids)):
        inherited = inherited.replace(item_separator=None)
    found = read_dataset(source, catalogue, options, inherited=inherited)
    if not len(found.orders):
        raise UserError(f"{found.source}: there are no orders; export a period that has some")
    return dataclasses.replace(found, options=found.options.fill(**inherited.as_dict()))


def check(options: ReadOptions) -> None:
    """Refuses a wrong encoding or time zone, whether or not this source would use it."""
    if options.timezone:
        times.zone_of(options.timezone)
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=options.encoding or "utf-8")
    except (LookupError, ValueError):
        raise UserError(
            f"--encoding={options.encoding} is not known; give one such as cp1252 or gb18030"
        ) from None


def is_path(source: Any) -> bool:
    """Whether the source names files."""
    several = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(one, str | os.PathLike) for one in several)


def open_sheets(
    source: Any, finder: Roles, options: ReadOptions, inherited: ReadOptions | None
) -> list[sheets.Sheet]:
    """The tables of a source: its files and their tabs, or the table that it is."""
    if not is_path(source):
        return [sheets.of_table(source)]
    found = []
    for path in files.expand(source):
        if files.suffix(path) in files.WORKBOOKS:
            found += sheets.of_workbook(path, finder)
        elif files.suffix(path) in files.PARQUET:
            found.append(sheets.of_parquet(path))
        elif files.suffix(path) in (".json", ".jsonl", ".zip", ".zst", ".7z", ".pkl"):
            raise UserError(f"{path.name}: not a table; give a CSV, Parquet or xlsx file")
        else:
            files.check_size(path.name, path.stat().st_size, files.MAX_BYTES)
            found.append(delimited.of_text(path, finder, _encoding(path, options, inherited)))
    return found


def _encoding(path: Path, options: ReadOptions, inherited: ReadOptions | None) -> str | None:
    """The training file's encoding applies to a later file that is not UTF-8."""
    if options.encoding or not inherited or not inherited.encoding:
        return options.encoding
    try:
        with files.text_stream(path, None) as stream:
            while text := stream.read(2**20):
                if "\0" in text:
                    return inherited.encoding
    except files.EncodingError:
        return inherited.encoding
    return None


def _read(
    source: Any, catalogue: str, options: ReadOptions, inherited: ReadOptions | None
) -> Dataset:
    finder, later = Roles(options, inherited), inherited is not None
    if isinstance(source, Dataset):
        return source
    if isinstance(source, Mapping) and not _is_columns(source, finder):
        return baskets.dataset([source], "baskets", options, may_be_empty=later)
    if isinstance(source, str | os.PathLike) and (found := _named(source, catalogue, options)):
        return found
    if is_path(source):
        source = files.expand(source)
        if all(files.suffix(path) == ".json" for path in source):
            documents = [baskets.load(one, _encoding(one, options, inherited)) for one in source]
            name = files.title([one.name for one in source])
            return baskets.dataset(documents, name, options, may_be_empty=later)
    tables = open_sheets(source, finder, options, inherited)
    lines = Lines.of(tables, finder, *log.wanted(catalogue), is_log=True)
    return log.dataset(lines, catalogue, options, inherited)


def _is_columns(source: Mapping[Any, Any], finder: Roles) -> bool:
    """Whether a dict is a table's columns, not users' baskets."""
    return len(source) < 200 and finder.score([str(key) for key in source]) >= 3


def _named(source: str | os.PathLike[str], catalogue: str, options: ReadOptions) -> Dataset | None:
    """The simulator, a public set or a folder layout. A name outranks a folder: say `./demo`."""
    text = os.fspath(source)
    name, _, sizes = text.lower().partition(":")
    if name == "demo" and (isinstance(source, str) or not Path(text).exists()):
        return _simulated(sizes)
    if text.lower() in public.SETS and (isinstance(source, str) or not Path(text).exists()):
        path = public.locate(name)
        return baskets.dataset([baskets.load(path, None)], public.SETS[name][0], options)
    if text and os.path.isdir(folder := os.path.expanduser(text)):  # noqa: PTH111, PTH112
        return layouts.dataset(Path(folder), catalogue, options)
    return None


def _simulated(sizes: str) -> Dataset:
    """From what follows `demo:`, such as `mt_small` or `users=500,days=30`."""
    from reco_core.data.simulator import simulate

    preset, settings = "demo", {}
    for part in filter(None, sizes.replace(" ", "").split(",")):
        name, equals, value = part.partition("=")
        if not equals:
            preset = name
            continue
        try:
            settings[name] = int(value) if value.replace("_", "").isdecimal() else float(value)
        except ValueError:
            raise UserError(f"demo:{part}: not a number; write it like demo:users=500") from None
    return simulate(preset, **settings).dataset


def _as_baskets(found: Dataset) -> Dataset:
    """Without stores, and without the orders that have no item."""
    orders: Orders = found.orders
    if not orders.stores:
        return found
    if not orders.items:
        raise UserError(f"{found.source}: these orders have no items; use dpvp")
    orders = dataclasses.replace(
        orders, stores=Vocabulary.of(), store=np.full_like(orders.store, -1)
    )
    orders = orders.select(np.diff(orders.starts) > 0).compact()
    return dataclasses.replace(found, orders=orders, negatives=None, user_part=None)
