"""Who is asked about, and when."""

import datetime
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reco_core import hosts
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError, notices
from reco_core.reading import id_text, parse_times, read_table, zone_of
from reco_core.settings import ReadOptions

_CLOCK_ALONE = re.compile(r"(?i)\s*\d\d?((:\d\d){1,2}(\.\d+)?|(:\d\d){0,2} ?[ap]m)\s*")


class Queries(NamedTuple):
    users: np.ndarray
    """object [Q]: raw ids."""
    times: np.ndarray
    """int64 [Q]."""


class Reader(NamedTuple):
    """Reads a call's arguments the way the training log was read."""

    log: Orders
    timed: bool
    options: ReadOptions
    """What the call demands."""
    inherited: ReadOptions
    """What applies wherever it fits."""

    def lenient(self) -> "Reader":
        """For the call's other tables, once its flags have described one."""
        return self._replace(options=ReadOptions(), inherited=self._settled)

    @property
    def _settled(self) -> ReadOptions:
        given = {name: value for name, value in vars(self.options).items() if value is not None}
        return self.inherited.replace(**given) if given else self.inherited

    def table(self, source: Any, required: Iterable[str], optional: Iterable[str] = ()) -> Any:
        return read_table(source, [*required], [*optional], self.options, inherited=self.inherited)

    def ids(self, values: Any, role: Entity) -> np.ndarray:
        """object [N]: one id, or several, as text."""
        values = values.to_pylist() if hasattr(values, "to_pylist") else values
        options = self._settled
        texts = [id_text(one, options, role) for one in (values if is_list(values) else [values])]
        if "" in texts:
            raise UserError(f"a {role} id is empty; fill it in or leave it out")
        return np.array(texts, dtype=object)

    def queries(self, users: Any, table: Any, time: Any) -> Queries:
        """The given users, or the table's, or everyone."""
        if table is not None and users is not None:
            raise UserError("both --user and --queries are given; give one of them")
        table = users if is_table(users) or isinstance(users, Mapping) else table
        if table is not None:
            return self.rows(self.table(table, ["user"], ["time"] * self.timed), time)
        if users is None:
            return self.rows({"user": np.array(sorted(self.log.users.ids), dtype=object)}, time)
        return self.rows({"user": self.ids(users, "user")}, time)

    def rows(self, columns: Mapping[str, np.ndarray], time: Any) -> Queries:
        """A query for each row of a table, at its own time or else at `time`."""
        users = columns["user"]
        if not self.timed:
            if time is not None:
                raise UserError("next baskets do not depend on a time; leave --time out")
            return Queries(users, np.full(len(users), self.log.end))
        if "time" in columns:
            if time is not None:
                raise UserError("the table has a time column and --time is given; keep one of them")
            return Queries(users, columns["time"])
        times = _times(time, self._settled)
        if len(times) not in (1, len(users)):
            raise UserError(f"{len(times)} times for {len(users)} users; give one, or one each")
        return Queries(users, np.broadcast_to(times, len(users)))


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def is_table(value: Any) -> bool:
    return hasattr(value, "columns")


def _times(time: Any, options: ReadOptions) -> np.ndarray:
    """No time is now, and a time of day alone is today's."""
    if time is None:
        time = _now(options)
        notices.warning("No time is given, so these are for now, %s.", time)
    elif isinstance(time, str | datetime.time) and _CLOCK_ALONE.fullmatch(str(time)):
        time = f"{_now(options).date()} {str(time).strip()}"
    return parse_times(time, options)


def _now(options: ReadOptions) -> datetime.datetime:
    """By the leader's clock, so that every process asks the same."""
    zone = zone_of(options.timezone) if options.timezone else None
    now = datetime.datetime.now(zone).replace(microsecond=0, tzinfo=None)
    return datetime.datetime.fromisoformat(hosts.gather(now.isoformat())[0])
