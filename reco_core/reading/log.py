"""From a table's rows to orders, with an account of what was done."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.data import ragged
from reco_core.data.dataset import Dataset
from reco_core.data.orders import Column, Orders
from reco_core.data.periods import DAY
from reco_core.errors import UserError
from reco_core.reading import ids, items, purchases, roles, times
from reco_core.reading.cells import Cells
from reco_core.reading.lines import Lines
from reco_core.settings import ReadOptions


def wanted(catalogue: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The roles that a log must have, and those that it may have."""
    return ("user", catalogue, "time"), ("item", "order") if catalogue == "store" else ("order",)


def dataset(
    lines: Lines, catalogue: str, options: ReadOptions, inherited: ReadOptions | None
) -> Dataset:
    lines.keep(~lines.padding())
    total = len(lines)
    exact = [role for role in lines.columns if _clean(lines, role, options, inherited)]
    _fill_down(lines)
    left_out = _leave_out(lines, catalogue)
    if not len(lines):
        cause = (
            f"every row was left out ({left_out})"
            if total
            else "there are no rows under the header"
        )
        if inherited is None:
            raise UserError(f"{lines.name}: no orders, as {cause}; export a period that has some")
        nobody = np.zeros(0, dtype=np.int64)
        orders = Orders.from_lines(user=Column(nobody, ()), time=nobody)
        return Dataset(orders, lines.name, notes=(f"{lines.name} has no orders, as {cause}.",))
    notes = [_roles_note(lines)]
    if left_out:
        notes.append(f"Left out {total - len(lines):,} of {total:,} rows: {left_out}.")

    read = read_times(lines, options, inherited, hours_matter=catalogue == "store")
    time = read.seconds[lines.columns.pop("time").codes]
    if catalogue == "store" and len(lines.sheets) > 1:
        _require_hours_in_each(lines, time)
    order = _order_keys(lines, time)
    separator = _separator(lines, time if order is None else order, options, inherited)
    row = _split_items(lines, separator, exact=("item" in exact))
    if row is not None:
        time, order = time[row], None if order is None else order[row]
        notes.append(f"Each cell of {lines.headers['item']!r} was read as a list of items.")
    if catalogue == "item" and (empty := lines.columns["item"].blank).any():
        if empty.all():
            raise UserError(f"{lines.name}: every list of items is empty; check --item_column")
        notes.append(f"Left out {empty.sum():,} rows with an empty list of items.")
        lines.keep(~empty)
        time, order = time[~empty], None if order is None else order[~empty]

    timed = bool((time % DAY).any())
    if not timed:
        notes.append("The log has dates, but no time of day.")
    user, store, item = (_column(lines, role) for role in ("user", "store", "item"))
    assert user is not None
    orders = Orders.from_lines(
        user=user, store=store, item=item, time=time, order=order, clock="time" if timed else "date"
    )
    settled = options.fill(
        **{f"{role}_column": lines.headers.get(role) for role in roles.ROLES},
        time_format=read.format,
        timezone=read.zone,
        item_separator=separator,
        exact_ids=",".join(exact),
    )
    return Dataset(orders, lines.name, options=settled, notes=(*notes, *read.notes))


def read_times(
    lines: Lines, options: ReadOptions, inherited: ReadOptions | None, *, hours_matter: bool
) -> times.Times:
    earlier = inherited or ReadOptions()
    with lines.blaming("time") as cells:
        own = cells.zone if cells.zone not in ("UTC", "Etc/UTC", "+00:00") else None
        rules = times.Rules(
            format=options.time_format,
            zone=options.timezone or (None if earlier.timezone else own),
            earlier_format=earlier.time_format,
            earlier_zone=earlier.timezone,
            hours_matter=hours_matter,
            utc=bool(re.search("utc|gmt", roles.key(lines.headers["time"]))),
        )
        return times.read(cells.values, rules)


def _require_hours_in_each(lines: Lines, time: np.ndarray) -> None:
    """Beside files with hours, the orders of a file of dates would all be at midnight."""
    dated = ~lines.in_sheet_with(time % DAY > 0)
    if dated.sum() > 2:
        where = lines.where(int(dated.argmax()))
        raise UserError(f"{where}: this file's orders have no time of day; export the hour too")


def _clean(lines: Lines, role: str, options: ReadOptions, inherited: ReadOptions | None) -> bool:
    """Cleans a column in place, unless its ids are exact as they stand, which it returns."""
    with lines.blaming(role) as cells:
        if role == "time":
            null = pc.is_in(cells.values, pa.array(["NA", "NaT", "0000-00-00 00:00:00"]))
            cells = cells.recoded(pc.if_else(null, "", cells.values))
        elif role in roles.ROLES:
            if ids.is_exact(cells, role, options, inherited):
                return True
            cells = ids.whole(cells, role)
        lines.columns[role] = ids.without_nulls(cells, role)
    return False


def _fill_down(lines: Lines) -> None:
    """Some exports give an order's user, store, time and status on its first row alone."""
    columns = lines.columns
    untimed = columns["time"].blank
    statuses = [name for name in columns if name.startswith("sign:status")]
    if not untimed.any() and not statuses:
        return
    follows = np.zeros(len(lines), dtype=bool)
    if order := columns.get("order"):
        follows = ~ragged.run_starts(order.codes) & ~order.blank
    for name in ("user", "store", "store_name", "time", *statuses):
        if name not in columns:
            continue
        gap = follows & columns[name].blank & (untimed | (name in statuses))
        if gap.any():
            above = np.maximum.accumulate(np.where(gap, 0, np.arange(len(gap))))
            columns[name] = columns[name][above]


def _leave_out(lines: Lines, catalogue: str) -> str:
    """Drops the rows that are not a known user's purchase. Says how many, for each reason."""
    reasons = {"no user": lines.columns["user"].blank}
    for name in [name for name in lines.columns if name.startswith("sign:")]:
        sign = purchases.SIGNS[name.split(":")[1]]
        ruled_out = lines.columns.pop(name).matching(sign.value)
        reasons[f"{sign.reason} ({lines.headers[name]!r})"] = ruled_out
    reasons |= {f"no {role}": lines.columns[role].blank for role in (catalogue, "time")}
    kept, counts = np.ones(len(lines), dtype=bool), []
    for reason, rows in reasons.items():
        if count := np.count_nonzero(rows & kept):
            counts.append(f"{count:,} with {reason}")
            kept &= ~rows
    lines.keep(kept)
    return ", ".join(counts)


def _roles_note(lines: Lines) -> str:
    parts = []
    for role in roles.ROLES:
        if header := lines.headers.get(role):
            name = lines.headers.get(f"{role}_name")
            parts.append(f"{role} is {header!r}" + (f" (named by {name!r})" if name else ""))
    return f"Columns of {lines.name}: {', '.join(parts)}."


def _order_keys(lines: Lines, time: np.ndarray) -> np.ndarray | None:
    """int64 [rows]: the same within an order, and rising with its number."""
    cells = lines.columns.pop("order", None)
    if cells is None:
        return None
    try:
        sequence = np.argsort(cells.values.cast(pa.int64()).to_numpy())
    except pa.ArrowInvalid:
        table = pa.table({"length": pc.binary_length(cells.values), "text": cells.values})
        sequence = pc.sort_indices(table, [("length", "ascending"), ("text", "ascending")])
    rank = np.empty(len(cells.values), dtype=np.int64)
    rank[np.asarray(sequence)] = np.arange(len(rank))
    key, blank = rank[cells.codes], cells.blank
    # A number that several users hold, or that comes back days later, starts again each day.
    user, some_row = lines.columns["user"].codes, np.empty(len(rank), dtype=np.int32)
    some_row[cells.codes] = np.arange(len(key), dtype=np.int32)
    fellow = some_row[cells.codes]
    if (((user[fellow] != user) | (np.abs(time[fellow] - time) > DAY)) & ~blank).any():
        key += (time // DAY - time.min() // DAY) * len(rank)
    key[blank] = key.max() + 1 + time[blank] - time.min()
    if blank.any() and (unnumbered := ~lines.in_sheet_with(~blank)).any():
        # A file without numbers may overlap one with them.
        moment = pd.factorize(user.astype(np.int64) * times.LAST + time)[0]
        lowest = np.full(moment.max() + 1, key.max())
        np.minimum.at(lowest, moment, key)
        key[unnumbered] = lowest[moment[unnumbered]]
    return key


def _separator(
    lines: Lines, order: np.ndarray, options: ReadOptions, inherited: ReadOptions | None
) -> str:
    if "item" not in lines.columns or options.item_separator is not None:
        return options.item_separator or ""
    header = lines.headers["item"]
    earlier = inherited or options
    if earlier.item_separator is not None and earlier.item_column == header:
        return earlier.item_separator

    def orders() -> int:
        """How many orders the rows belong to."""
        return len(pd.unique(pd.factorize(order)[0] * 2**31 + lines.columns["user"].codes))

    return items.separator_of(lines.columns["item"], orders, plural=roles.is_list(header))


def _split_items(lines: Lines, separator: str, *, exact: bool) -> np.ndarray | None:
    """Gives each listed item a row of its own. Returns the row that each came from."""
    if "item" not in lines.columns:
        return None
    with lines.blaming("item") as cells:
        row, cells = items.split(cells, separator)
    if row is None:
        return None
    lines.columns = {name: own for name, own in lines.columns.items() if "item" not in name}
    lines.keep(row)
    lines.columns["item"] = cells
    if not exact:
        with lines.blaming("item"):
            lines.columns["item"] = ids.whole(cells, "item")
    return row


def _column(lines: Lines, role: str) -> Column | None:
    cells = lines.columns.get(role)
    if cells is None or (blank := cells.blank).all():
        return None
    names = lines.columns.get(f"{role}_name")
    codes = np.where(blank, np.int32(-1), cells.codes)
    return Column(codes, cells.objects, _usual_names(cells, names) if names else None)


def _usual_names(cells: Cells, names: Cells) -> np.ndarray:
    """object [ids]: each id's most frequent name, whatever the sequence of the rows."""
    pair, code, name = cells.beside(names)
    text = names.objects
    weight = np.where(text[name] == "", 0, np.bincount(pair))
    alphabetical = pc.rank(names.values).to_numpy()[name]
    sequence = np.lexsort((alphabetical, -weight, code))
    best = sequence[ragged.run_starts(code[sequence])]
    usual = np.full(len(cells.values), "", dtype=object)
    usual[code[best]] = text[name[best]]
    return usual
