"""The same three orders, in every container and dialect."""

import datetime
import gzip
import io
import subprocess
import sys

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from reco_core.reading import files

CLEAN = """\
user,store,time,item
007,Café,2021-03-13 12:30:00,tea
007,Café,2021-03-13 12:30:00,"salt, sea"
NA,s2,2021-03-14 19:05:00,tea
1234567890123456789,s2,2021-03-02 08:00:00,jam
"""
ORDERS = [
    ("007", "Café", "2021-03-13 12:30:00", ["salt, sea", "tea"]),
    ("1234567890123456789", "s2", "2021-03-02 08:00:00", ["jam"]),
    ("NA", "s2", "2021-03-14 19:05:00", ["tea"]),
]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def frame():
    table = pd.read_csv(io.StringIO(CLEAN), dtype=str, keep_default_na=False)
    return table.assign(time=pd.to_datetime(table.time))


def workbook(path, **tabs):
    book = openpyxl.Workbook()
    for name, rows in tabs.items():
        tab = book.create_sheet(name)
        for row in rows:
            tab.append(list(row))
    book.save(path)
    return path


DIALECTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "tabs": frame().to_csv(sep="\t", index=False),
    "semicolons": "sep=;\n" + frame().to_csv(sep=";", index=False),
    "bars and an index": frame().to_csv(sep="|"),
    "single quotes": frame().to_csv(index=False, quoting=1, quotechar="'"),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "padded title": "Orders by customer,,,\nDate:,March,,\n,,,\n" + CLEAN,
    "title of two lines": '"Orders\nMarch"\n\n' + CLEAN,
    "empty rows and a footer": CLEAN.replace("NA,", "\n,,,\nNA,") + "Total,,,4\nPrinted today\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "reversed rows": HEADER + "".join(ROWS[::-1]),
    "two files joined": HEADER + ROWS[0] + "\ufeff" + HEADER + "".join(ROWS[1:]),
    "other headers": " Customer ID ,RESTAURANT,orderPlacedAt,dish_name\n" + "".join(ROWS),
    "Chinese headers": "用户编号,门店,下单时间,菜品\n" + "".join(ROWS),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialect(desk, dialect):
    assert desk.orders(DIALECTS[dialect]) == ORDERS


def test_quotes_escaped_with_a_backslash(desk):
    text = 'user,store,time,item\nu,s,2021-03-13 12:30,"12\\" pizza, thin"\n'
    assert desk.orders(text)[0][3] == ['12" pizza, thin']
    assert desk.orders(text.replace('\\"', '\\""'))[0][3] == ['12\\" pizza, thin']


@pytest.mark.parametrize(
    "table",
    [
        frame,
        lambda: frame().astype(object).set_index("user"),
        lambda: frame().astype("category"),
        lambda: frame().to_dict("list"),
        lambda: pa.Table.from_pandas(frame()),
        lambda: pl.from_pandas(frame()),
        lambda: pl.from_pandas(frame()).cast({"store": pl.Categorical}).lazy(),
    ],
)
def test_table_in_memory(desk, table):
    assert desk.orders(table()) == ORDERS


def test_gzip_parquet_and_awkward_names(desk):
    assert desk.orders(desk.write(gzip.compress(CLEAN.encode()), "it's [1], *.CSV.gz")) == ORDERS
    frame().to_parquet(desk.folder / "orders.parquet")
    assert desk.orders(desk.folder / "orders.parquet") == ORDERS


def test_workbook_with_a_title_a_tab_for_each_month_and_other_tabs(desk):
    header, rows = list(frame()), frame().to_numpy().tolist()
    path = workbook(
        desk.folder / "year.xlsx",
        About=[["Customer", "Anyone"]],
        Early=[["March orders"], [], header, *rows[:2]],
        Late=[header, *rows[2:]],
        Returns=[header, ["x", "s2", rows[0][2], "jam"]],
    )
    assert desk.orders(path) == ORDERS


def test_workbook_with_numbers_dates_and_clocks(desk):
    day, clock = datetime.date(2021, 3, 13), datetime.time(12, 30)
    rows = [["User", "Store", "Date", "Time"], [17850, 7, day, clock]]
    path = workbook(desk.folder / "a.xlsx", Orders=rows)
    assert desk.orders(path) == [("17850", "7", "2021-03-13 12:30:00", [])]
    path = workbook(desk.folder / "b.xlsx", Orders=[*rows, [1234567890123456789, 7, day, clock]])
    assert "b.xlsx:3: User '1.23" in desk.refusal(path)


def test_workbook_with_merged_cells(desk):
    book = openpyxl.Workbook()
    for row in (["user", "time", "item"], ["u", "2021-03-13", "tea"], [None, None, "jam"]):
        book.active.append(row)
    for cells in ("A2:A3", "B2:B3"):
        book.active.merge_cells(cells)
    book.save(desk.folder / "a.xlsx")
    assert desk.orders(desk.folder / "a.xlsx", "item")[0][3] == ["jam", "tea"]


def test_several_files(desk):
    first = desk.write(HEADER + ROWS[0], "days/1.csv")
    rest = frame()[1:].iloc[:, ::-1].rename(columns={"user": "Customer"})
    second = desk.write(rest.to_csv(sep=";", index=False), "days/2.csv")
    desk.write(HEADER, "days/3.csv")
    for source in ([first, second], f"{first},{second}", f"{first.parent}/*.csv", first.parent):
        assert desk.orders(source) == ORDERS
    assert desk.dataset(first.parent).source == "1.csv and 2 more"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "gb18030"])
def test_encoding_is_asked_for_and_then_remembered(desk, encoding):
    data = CLEAN.encode(encoding)
    assert "--encoding" in desk.refusal(data)
    settled = desk.dataset(data, encoding=encoding).options
    assert desk.orders(data, inherited=settled) == ORDERS
    assert desk.orders(CLEAN, inherited=settled) == ORDERS


def test_a_wrong_byte_far_into_the_file(desk):
    assert "--encoding" in desk.refusal((HEADER + ROWS[2] * 9000 + ROWS[0]).encode("cp1252"))


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ("", "a.csv", "a.csv: the file is empty"),
        (HEADER, "a.csv", "no rows under the header"),
        ("".join(ROWS), "a.csv", "no user column among '007', 'Café'"),
        (f"Title\n{CLEAN}\nu,s,2021-03-02,salt, sea\n", "a.csv", "a.csv:8: more cells"),
        (f'{CLEAN}u,s,2021-03-02,"a\nb"\nu,s,2021-03-02,a,b\n', "a.csv", "a.csv:8: more cells"),
        (f'{CLEAN}u,s,2021-03-02,"tea\n{ROWS[2]}', "a.csv", "a.csv:6: a quote is not closed"),
        (f'Title\n{CLEAN}\nu,s,2021-03-02,"a\nb"\nu,s,soon,a\n', "a.csv", "a.csv:10: time 'soon'"),
        (f'{HEADER}"{ROWS[2]}{ROWS[3]}', "a.csv", "a.csv:2: a quote is not closed"),
        (f'{CLEAN}"{ROWS[2]}{ROWS[3]}', "a.csv", "a.csv:6: a quote is not closed"),
        (f'{HEADER}u,"{ROWS[2]}{ROWS[0]}{ROWS[1]}', "a.csv", "a.csv:2: a quote is not closed"),
        (CLEAN + "\0\0\0", "a.csv", "NUL bytes"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "a.csv.gz", "a.csv.gz: damaged"),
        (CLEAN, "a.parquet", "a.parquet: damaged"),
        (CLEAN, "a.xlsx", "a.xlsx: damaged"),
        (CLEAN, "a.pkl", "a.pkl: not a table"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_file_is_named_with_its_line(desk, content, name, words):
    assert words in desk.refusal(desk.write(content, name))


def test_bad_sources_and_options(desk):
    assert "no such file" in desk.refusal(desk.folder / "absent.csv")
    assert "no such file" in desk.refusal("")
    assert "in this folder" in desk.refusal(desk.folder)
    assert "cannot read this NoneType" in desk.refusal(None)
    assert "--encoding=klingon" in desk.refusal(CLEAN, encoding="klingon")
    assert "--timezone=Mars" in desk.refusal(CLEAN, timezone="Mars")


def test_limits(desk, monkeypatch):
    assert "2,000,000 bytes" in desk.refusal(f"{CLEAN}u,s,2021-03-02,{'x' * 2_100_000}\n")
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    packed = desk.write(gzip.compress((CLEAN + ROWS[0] * 100).encode()), "a.csv.gz")
    assert "larger than the limit" in desk.refusal(packed)
    monkeypatch.setattr(files, "MAX_ROWS", 3)
    assert "limit of 3 rows" in desk.refusal(CLEAN)


def test_importing_and_parsing_a_time_load_nothing_heavy():
    script = (
        "import sys; from reco_core.reading import parse_times; parse_times('2021-03-22 12:30');"
        "print({'jax', 'duckdb', 'pooch', 'python_calamine'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
