"""Whatever is written comes back; whatever is broken gets a message."""

import collections
import contextlib
import csv
import datetime
import io

from hypothesis import example, given, settings
from hypothesis import strategies as st

from reco_core.errors import UserError
from reco_core.reading import parse_times
from reco_core.settings import ReadOptions

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
ids = st.text("ab07 ,;|\t\n\"'\\=é张", max_size=5).map(lambda text: f"x{text}x")
moments = st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2060, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)
FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%I:%M:%S %p, %B %d %Y",
    "%a, %d %b %Y %H:%M:%S -0330",
    "%Y%m%d%H%M%S",
]
SETTLING = datetime.datetime(2021, 3, 22, 12, 30)


@seeded
@given(
    rows=st.lists(st.tuples(ids, ids, moments, ids), max_size=8),
    columns=st.permutations(range(4)),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    time_format=st.sampled_from(FORMATS),
    title=st.sampled_from(["", "\ufeff", "Orders, March\n\n"]),
)
def test_a_written_log_comes_back(
    module_desk, rows, columns, separator, line_end, quoting, time_format, title
):
    rows = [*rows, ("u", "s", SETTLING, "tea")]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    written = [(user, store, at.strftime(time_format), item) for user, store, at, item in rows]
    for row in [("user", "store", "time", "item"), *written]:
        writer.writerow([row[column] for column in columns])
    expected = collections.defaultdict(set)
    for user, store, moment, item in rows:
        expected[user, store, str(moment)].add(item)
    got = module_desk.orders(title + text.getvalue(), item_separator="")
    assert got == sorted((*order, sorted(items)) for order, items in expected.items())


@seeded
@given(moment=moments, zone=st.sampled_from(["America/New_York", "Australia/Lord_Howe", "+05:45"]))
def test_the_quick_and_the_general_reading_of_a_time_agree(moment, zone):
    aware, options = moment.replace(tzinfo=datetime.UTC), ReadOptions(timezone=zone)
    assert parse_times(aware, options) == parse_times(aware.timestamp(), options)


@settings(seeded, max_examples=200)
@given(
    st.lists(
        st.text('0123456789 ,-/:.+"\n[]xTZ٣²', max_size=12)
        | st.sampled_from(["2021-03-22", "12:30", "Mar", "pm", "1 x ", "1e999"]),
        max_size=10,
    ),
    st.sampled_from(["time,items", "date,time,item", "time,qty,item"]),
)
@example(["2021-03-22", "[]"], "time,items")
def test_a_broken_file_gives_orders_or_a_message(module_desk, cells, header):
    with contextlib.suppress(UserError):
        orders = module_desk.orders(f"user,{header}\nu,{','.join(cells)}\n", "item")
        assert orders
        assert all(user and items and "1970" <= time < "2100" for user, _, time, items in orders)
