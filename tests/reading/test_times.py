import datetime
import zoneinfo

import numpy as np
import pandas as pd
import pytest

from reco_core.errors import UserError
from reco_core.reading import parse_times
from reco_core.settings import ReadOptions

LUNCH = "2021-03-22 12:30:00"
UNIX = 1616387400  # 04:30 UTC, which is that lunch in Shanghai.


def log(*times, header="time"):
    return f"user;store;{header}\n" + "".join(f"u{n};s;{time}\n" for n, time in enumerate(times))


def times(desk, *written, header="time", **options):
    return [order[2] for order in desk.orders(log(*written, header=header), **options)]


@pytest.mark.parametrize(
    "written",
    [
        "2021-03-22T12:30:00.123456789",
        "2021/3/22 12:30",
        "22/03/2021 12:30",
        "3/22/2021 12:30:00 PM",
        "3/22/21 12:30pm",
        "22.03.2021, 12.30",
        "22-Mar-21 12:30",
        "22MAR2021:12:30:00",
        "22 März 2021 12:30 Uhr",
        "22/03/2021 12h30",
        "12:30 PM, March 22 2021",
        "Monday, March 22nd, 2021 at 12:30 p.m.",
        "Mon Mar 22 12:30:00 CST 2021",
        "Mon, 22 Mar 2021 12:30:00 +0800",
        "Mon Mar 22 2021 12:30:00 GMT+0800 (China Standard Time)",
        "2021-03-22 12:30:00-05",
        "2021-03-22T12:30:00+05:30",
        "12:30 22-03-2021",
        "2021年3月22日 12时30分",
        "2021年3月22日下午12:30",
        "20210322123000",
        "202103221230",
        "20210322T123000",
        "44277.5208333333",
    ],
)
def test_ways_to_write_lunch(desk, written):
    assert times(desk, written) == [LUNCH]


def test_twelve_hour_clock(desk):
    got = times(desk, *(f"22 Mar 2021 {clock}" for clock in ("12:05 AM", "1:05 PM", "7pm")))
    assert [time[11:16] for time in got] == ["00:05", "13:05", "19:00"]


@pytest.mark.parametrize(
    ("header", "written"),
    [
        ("Date;Time", "22/03/2021;12:30"),
        ("Order Time;Order Date", "12:30:00 PM;2021-03-22 00:00:00"),
        ("date;time", "20210322;1230"),
        ("date;time", "44277;0.520833333"),
        ("date;day;time", "2021-03-22;22;1230"),
        ("date;hour;time", "2021-03-22;12;12:30"),
        ("date;timestamp;hour", "2021-03-22;2021-03-22 12:30;12"),
        ("order_time;created_at;delivery_time", f"{LUNCH};2021-03-23 01:00;2021-03-22 13:00"),
    ],
)
def test_several_columns_about_time(desk, header, written):
    assert times(desk, written, header=header) == [LUNCH]


def test_columns_by_flag(desk):
    assert times(desk, "22/03/2021;12:30", header="a;b", time_column="a,b") == [LUNCH]
    both = log(f"{LUNCH};2021-03-23 01:00", header="order_time;invoice_time")
    assert "--time_column" in desk.refusal(both)


def test_the_whole_column_settles_day_or_month_first(desk):
    assert times(desk, "01/02/2021", "13/02/2021")[0] == "2021-02-01 00:00:00"
    assert times(desk, "01/02/2021", "02/13/2021")[0] == "2021-01-02 00:00:00"
    assert times(desk, "01/02/21", "13/02/21", "25/02/21")[0] == "2021-02-01 00:00:00"
    assert times(desk, "21-02-01", "21-02-13", "21-02-25")[0] == "2021-02-01 00:00:00"
    assert times(desk, "03/03/2021", "2021-02-01") == ["2021-03-03 00:00:00", "2021-02-01 00:00:00"]


def test_an_unsettled_column_asks_for_the_format(desk):
    written = ("03/03/2021 12:30", "01/02/2021 12:30")
    message = desk.refusal(log(*written))
    assert message.startswith("orders.csv:3: time '01/02/2021 12:30'")
    assert "--time_format=%d/%m/%Y or --time_format=%m/%d/%Y" in message
    assert times(desk, *written, time_format="%d/%m/%Y")[1] == "2021-02-01 12:30:00"
    assert times(desk, *written, time_format="%m/%d/%Y %H:%M")[1] == "2021-01-02 12:30:00"


def test_a_later_file_is_read_like_the_first_where_that_fits(desk):
    settled = desk.dataset(log("02/13/2021 12:30")).options
    assert times(desk, "01/02/2021 12:30", inherited=settled) == ["2021-01-02 12:30:00"]
    assert times(desk, "22/03/2021 12:30", inherited=settled) == [LUNCH]
    assert times(desk, LUNCH, inherited=settled) == [LUNCH]
    got = times(desk, "01/02/2021", inherited=settled, time_format="%d/%m/%Y")
    assert got == ["2021-02-01 00:00:00"]


def test_a_format_of_ones_own(desk):
    assert times(desk, "2103221230", time_format="%y%m%d%H%M") == [LUNCH]
    assert times(desk, "22/03/2021 12:30+0800", time_format="%d/%m/%Y %H:%M%z") == [LUNCH]
    assert "does not fit --time_format" in desk.refusal(log("22/03/2021"), time_format="%m/%d/%Y")
    assert "is not a format" in desk.refusal(log(LUNCH), time_format="dd/mm/yyyy")


@pytest.mark.parametrize(
    "written",
    [
        "soon",
        "12:30",
        "7",
        "2021-02-30",
        "2021-03-22 25:00",
        "March 2021",
        "1.61639E+09",
        "13/13/2021",
    ],
)
def test_what_is_no_time_is_refused(desk, written):
    assert desk.refusal(log(LUNCH, written)).startswith(f"orders.csv:3: time {written!r} is not")


@pytest.mark.parametrize("written", ["0001-01-01", "1970-01-01 00:00:00", "9999-12-31 23:59"])
def test_absurd_years_are_refused(desk, written):
    assert "between 1970 and 2099" in desk.refusal(log(LUNCH, written))


def test_a_column_with_both_sequences_is_refused(desk):
    assert "'02/14/2021'" in desk.refusal(log("13/02/2021", "15/02/2021", "02/14/2021"))


@pytest.mark.parametrize(
    "written",
    [
        UNIX,
        f"{UNIX}.25",
        UNIX * 1000,
        UNIX * 10**6,
        UNIX * 10**9,
        "2021-03-22T04:30:00Z",
        "2021-03-22 04:30:00+00:00",
        "2021-03-22 04:30:00 UTC",
    ],
)
def test_utc_never_puts_lunch_at_night(desk, written):
    assert "--timezone" in desk.refusal(log(written))
    assert times(desk, written, timezone="Asia/Shanghai") == [LUNCH]


def test_a_header_that_says_utc(desk):
    assert "--timezone" in desk.refusal(log("2021-03-22 04:30", header="created_at_utc"))
    assert times(desk, "2021-03-22 04:30", header="time (UTC)", timezone="UTC+8") == [LUNCH]


def test_baskets_take_utc_with_a_note(desk):
    dataset = desk.dataset(f"user,item,time\nu,tea,{UNIX}\n", "item")
    assert dataset.orders.time.tolist() == [UNIX]
    assert "--timezone" in dataset.notes[-1]


def test_daylight_saving(desk):
    noons = ["2021-03-27 12:00:00", "2021-03-28 12:00:00"]
    assert times(desk, "2021-03-27T11:00Z", "2021-03-28T10:00Z", timezone="europe/berlin") == noons
    assert times(desk, "2021-03-27T12:00+00:00", "2021-03-28T12:00+01:00") == noons
    assert times(desk, *noons, timezone="Europe/Berlin") == noons
    winter = desk.dataset(log("2021-03-27T12:00+01:00")).options
    assert times(desk, "2021-03-27T11:00Z", inherited=winter) == noons[:1]
    assert times(desk, "2021-03-28T12:00+02:00", inherited=winter) == noons[1:]


def test_a_typed_column_brings_its_zone(desk):
    table = pd.DataFrame(
        {"user": [1], "store": [2], "time": [pd.Timestamp(LUNCH, tz="Asia/Shanghai")]}
    )
    table.to_parquet(desk.folder / "a.parquet")
    for source in (table, desk.folder / "a.parquet"):
        assert desk.orders(source)[0][2] == LUNCH
        assert desk.dataset(source).options.timezone == "Asia/Shanghai"
    assert "--timezone" in desk.refusal(table.assign(time=table.time.dt.tz_convert("UTC")))


def test_no_time_of_day_is_said(desk):
    dataset = desk.dataset(log("2021-03-22"))
    assert dataset.orders.clock == "date"
    assert "no time of day" in dataset.notes[-1]
    assert desk.dataset(log("2021-03-22", LUNCH)).orders.clock == "time"


@pytest.mark.parametrize(
    "value",
    [
        "2021-03-22 12:30",
        "22 March 2021, 12:30",
        "2021-03-22T04:30Z",
        UNIX,
        float(UNIX),
        str(UNIX * 1000),
        np.int64(UNIX),
        np.datetime64("2021-03-22T12:30"),
        np.array(["2021-03-22T12:30"], "datetime64[ns]"),
        pd.Timestamp(LUNCH),
        pd.Series([pd.Timestamp("2021-03-22 04:30", tz="UTC")]),
        datetime.datetime(2021, 3, 22, 13, 30, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")),
    ],
    ids=str,
)
def test_parse_times(value):
    got = parse_times(value, ReadOptions(timezone="Asia/Shanghai", time_format="%d/%m/%Y"))
    assert got.dtype == np.int64
    assert got.tolist() == [UNIX + 8 * 3600]


@pytest.mark.parametrize(
    "value", ["noon", "", None, pd.NaT, UNIX, "2021-03-22T00:00Z", "01/02/2021", "1800-01-01"]
)
def test_parse_times_refuses(value):
    with pytest.raises(UserError, match="--time"):
        parse_times(value)
