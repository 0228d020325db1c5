"""Who is asked about, and when."""

import datetime
import zoneinfo
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from reco_core.data.orders import Orders
from reco_core.errors import UserError, notices
from reco_core.reading import id_text, parse_times, read_table
from reco_core.settings import ReadOptions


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
    inherited: ReadOptions

    def table(self, source: Any, required: Iterable[str], optional: Iterable[str] = ()) -> Any:
        return read_table(source, [*required], [*optional], self.options, inherited=self.inherited)

    def queries(self, users: Any, table: Any, time: Any) -> Queries:
        """The given users, or the table's, or everyone."""
        if table is not None:
            if users is not None:
                raise UserError("both users and queries are given; give one of them")
            return self.rows(self.table(table, ["user"], ["time"] * self.timed), time)
        return self.rows(
            {"user": np.sort(self.log.users.ids) if users is None else ids(users)}, time
        )

    def rows(self, columns: Mapping[str, np.ndarray], time: Any) -> Queries:
        """A query for each row of a table, at its own time or else at `time`."""
        users = columns["user"]
        if not self.timed:
            if time is not None:
                raise UserError("next baskets do not depend on a time; leave it out")
            return Queries(users, np.full(len(users), self.log.end))
        if "time" in columns:
            if time is not None:
                raise UserError("the table has a time column and --time is given; keep one of them")
            return Queries(users, columns["time"])
        given = {name: value for name, value in vars(self.options).items() if value is not None}
        options = self.inherited.replace(**given) if given else self.inherited
        if time is None:
            zone = zoneinfo.ZoneInfo(options.timezone) if options.timezone else None
            time = datetime.datetime.now(zone).replace(microsecond=0, tzinfo=None)
            notices.warning("No time is given, so these are for now, %s.", time)
        times = parse_times(time, options)
        if len(times) not in (1, len(users)):
            raise UserError(f"{len(times)} times for {len(users)} users; give one, or one each")
        return Queries(users, np.broadcast_to(times, len(users)))


def ids(values: Any) -> np.ndarray:
    """object [N]: one id, or several, as text."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return np.array([id_text(value) for value in (values if several else [values])], dtype=object)
