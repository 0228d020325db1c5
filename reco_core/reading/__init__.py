"""Turns whatever `--data` names into a `Dataset`."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from reco_core.data.dataset import Dataset
from reco_core.data.orders import Column, Orders
from reco_core.reading import public
from reco_core.settings import ReadOptions


def id_text(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def parse_times(values: Any, options: ReadOptions) -> np.ndarray:
    return np.atleast_1d(np.asarray(values, dtype="datetime64[s]")).astype(np.int64)


def _column(values: Any) -> Column:
    codes, ids = pd.factorize(np.asarray(values, dtype=object))
    return Column(codes, [id_text(one) for one in ids])


def _frame(source: Any) -> pd.DataFrame:
    import duckdb

    if isinstance(source, pd.DataFrame):
        return source
    return duckdb.read_csv(str(source), all_varchar=True, header=True).df()


def read_table(
    source: Any, required: Any, optional: Any = (), options: Any = None, *, inherited: Any = None
) -> dict[str, np.ndarray]:
    frame = _frame(source)
    return {
        role: parse_times(frame[role].to_numpy(), options)
        if role == "time"
        else np.array([id_text(one) for one in frame[role]], dtype=object)
        for role in [*required, *optional]
        if role in frame
    }


def read_dataset(
    source: Any,
    catalogue: Literal["store", "item"],
    options: ReadOptions = ReadOptions(),  # noqa: B008
    *,
    inherited: ReadOptions | None = None,
) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | Path):
        source = str(source)
        if source.startswith("demo"):
            from reco_core.data.simulator import simulate

            dataset = simulate().dataset
            if catalogue == "store":
                return dataset
            old = dataset.orders
            line = old.line_order
            orders = Orders.from_lines(
                user=Column(old.user[line], old.users.ids),
                item=Column(old.item, old.items.ids, old.items.names),
                time=old.time[line],
                order=line,
            )
            return dataclasses.replace(dataset, orders=orders)
        if source in public.SETS:
            source = str(public.locate(source))
        if source.endswith(".json"):
            return _baskets(json.loads(Path(source).read_text()), Path(source).name)
    if isinstance(source, dict):
        return _baskets(source, "baskets")
    frame = _frame(source)
    orders = Orders.from_lines(
        user=_column(frame["user"]),
        time=parse_times(frame["time"].to_numpy(), options),
        store=_column(frame["store"]) if catalogue == "store" else None,
        item=_column(frame["item"]) if "item" in frame else None,
        order=_column(frame["order"]).codes if "order" in frame else None,
    )
    return Dataset(orders, Path(source).name if isinstance(source, str) else "table")


def _baskets(data: dict[str, Any], name: str) -> Dataset:
    split = isinstance(data.get("train"), dict)
    parts = {k: data[k] for k in ("train", "validate", "test") if k in data} if split else {"": data}
    part_of: dict[str, int] = {}
    lines = []
    for number, (part, people) in enumerate(parts.items()):
        for user, baskets in people.items():
            user = f"{part}/{user}" if user in part_of else user
            part_of[user] = number
            lines += [(user, at, item) for at, basket in enumerate(baskets) for item in basket]
    users, time, items = zip(*lines, strict=True)
    orders = Orders.from_lines(
        user=_column(users), time=np.array(time), item=_column(items), clock="position"
    )
    user_part = np.array([part_of[u] for u in orders.users.ids], np.int8) if split else None
    return Dataset(orders, name, user_part=user_part)
