"""Roles, ids, listed items, and the rows that are left out."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from reco_core.errors import UserError
from reco_core.reading import id_text, read_table
from reco_core.settings import ReadOptions

T = "2021-03-22 12:30:00"
NAMED = f"""\
Restaurant name,Restaurant ID,Customer ID,Customer name,Description,StockCode,Date
Swaad,20,c1,Ann,Green tea,T1,{T}
Swaad,21,c2,Bo,,T1,{T}
Swaad,21,c3,Cy,damaged,T1,{T}
Swaad,21,c4,Di,Green tea,T1,{T}
"""


def users(desk, *written, **options):
    text = "user;store;time\n" + "".join(f"{user};s;{T}\n" for user in written)
    return [order[0] for order in desk.orders(text, **options)]


def baskets(desk, *cells, header="item", **options):
    table = pd.DataFrame({"user": range(len(cells)), header: cells, "time": T})
    return [order[3] for order in desk.orders(table.to_csv(index=False), "item", **options)]


def test_an_id_takes_the_role_and_keeps_its_usual_name(desk):
    dataset = desk.dataset(NAMED)
    orders = dataset.orders
    assert sorted(zip(orders.stores.ids, orders.stores.names, strict=True)) == [
        ("20", "Swaad"),
        ("21", "Swaad"),
    ]
    assert (*orders.items.ids, *orders.items.names) == ("T1", "Green tea")
    assert orders.users.names is None
    assert "store is 'Restaurant ID' (named by 'Restaurant name')" in dataset.notes[0]
    assert desk.dataset(NAMED, store_column="restaurant_name").orders.stores.ids.tolist() == [
        "Swaad"
    ]


def test_two_columns_for_one_role_need_a_flag(desk):
    text = f"user_id,customer_id,store,time\n1,2,s,{T}\n"
    assert "'user_id' or 'customer_id' could be the user; choose with" in desk.refusal(text)
    assert desk.orders(text, user_column="customer_id")[0][0] == "2"
    assert "did you mean 'customer_id'" in desk.refusal(text, user_column="custmer_id")
    assert "rename one" in desk.refusal(text.replace("customer_id", "user_id"))


def test_a_missing_column_and_an_unwanted_one(desk):
    text = f"user,item,time,order\nu,tea,{T},1\nu,jam,{T},2\n"
    assert "no store column among 'user', 'item'" in desk.refusal(text)
    assert len(desk.orders(text, "item")) == 2
    assert len(desk.orders(text, "item", order_column="")) == 1
    both = f"user,item,time,order_number,order_id\nu,tea,{T},1,900\n"
    assert desk.dataset(both, "item").options.order_column == "order_id"


def test_later_files_take_the_first_ones_columns_or_the_usual_ones(desk):
    odd = f"who,where,at,user\nu,s,{T},staff\n"
    settled = desk.dataset(odd, user_column="who", store_column="where").options
    for later in (odd, f"user,store,time\nu,s,{T}\n"):
        assert desk.orders(later, inherited=settled) == [("u", "s", T, [])]
    assert desk.orders("user,store,time\n", inherited=settled) == []


def test_what_makes_an_order(desk):
    text = f"user,store,time,item\nu,a,{T},tea\nu,b,{T},jam\nu,b,{T},jam\nu,b,{T},\n"
    assert desk.orders(text) == [("u", "a", T, ["tea"]), ("u", "b", T, ["jam"])]
    assert desk.orders(text, "item") == [("u", "", T, ["jam", "tea"])]


def test_order_numbers(desk):
    rows = ["10,u,2021-03-22 12:31,a", f"10,u,{T},b", f"9,u,{T},c", f",u,{T},d", ",u,2021-03-23,e"]
    orders = desk.dataset("order,user,time,item\n" + "\n".join(rows), "item").orders
    first = orders.items.ids[orders.item[orders.starts[:-1]]]
    assert np.diff(orders.starts).tolist() == [1, 2, 1, 1]
    assert first[[0, 2, 3]].tolist() == ["c", "d", "e"]


def test_ticket_numbers_that_start_again_each_day(desk):
    text = "order,user,time,item\n1,u,2021-03-01,a\n1,v,2021-03-02,b\n1,u,2021-03-03,c\n"
    assert [order[3] for order in desk.orders(text, "item")] == [["a"], ["c"], ["b"]]


def test_an_orders_details_on_its_first_row_alone(desk):
    text = f"order,user,time,status,item\n1,u,{T},paid,a\n1,,,,b\n2,u,{T},refunded,c\n2,u,{T},,d\n"
    assert desk.orders(text, "item") == [("u", "", T, ["a", "b"])]


def test_rows_left_out_are_counted(desk):
    rows = [
        f"u,tea,{T},1,Delivered",
        f"u,jam,{T},0.5,Partially refunded",
        *(f"{guest},tea,{T},1,Delivered" for guest in ("", "Guest", "NULL")),
        *(f"u,a,{T},{count},Delivered" for count in ("-1", "(2)", "3-", "0", "−0.5")),
        *(f"u,b,{T},1,{status}" for status in ("CANCELLED", "Returned", "wc-failed", "已取消")),
        f"u,,{T},1,Delivered",
        "u,c,,1,Delivered",
        ",,,,",
    ]
    text = "user,item,time,Qty,Order Status\n" + "\n".join(rows)
    assert desk.orders(text, "item") == [("u", "", T, ["jam", "tea"])]
    assert desk.dataset(text, "item").notes[1] == (
        "Left out 14 of 16 rows: 3 with no user, 5 with a quantity of zero or less ('Qty'), "
        "4 with a cancellation or return ('Order Status'), 1 with no item, 1 with no time."
    )


@pytest.mark.parametrize(
    ("header", "bought", "undone"),
    [("Total", "$0.00", "-$4.50"), ("is_cancelled", "False", "True"), ("Cancelled at", "", T)],
)
def test_other_signs_of_a_return(desk, header, bought, undone):
    text = f"user,store,time,{header}\nu,s,{T},{bought}\nv,s,{T},{undone}\n"
    assert desk.orders(text) == [("u", "s", T, [])]


def test_a_log_of_guests_alone(desk):
    assert "every row was left out (1 with no user)" in desk.refusal(f"user,store,time\n,s,{T}\n")


def test_ids_stay_text(desk):
    written = sorted(["007", "7", "7.0", "NA", "null", "1e5", "=1+1", "<b>", "' OR 1=1 --", "张三"])
    assert users(desk, *written) == written


def test_ids_that_were_numbers(desk):
    assert users(desk, "17850.0", "12.0", "", "nan", "12") == ["12", "17850"]
    assert users(desk, "17,850", "12") == ["12", "17850"]
    for table in (pd.DataFrame, pl.DataFrame):
        floats = table({"user": [17850.0, None, np.nan], "store": [1, 2, 3], "time": [T] * 3})
        assert desk.orders(floats) == [("17850", "1", T, [])]
    assert "lost digits" in desk.refusal(f"user,store,time\n1.23457E+18,s,{T}\n")
    assert "lost digits" in desk.refusal({"user": [2.0**60], "store": [1], "time": [T]})


def test_a_small_later_file_gives_the_first_ones_ids(desk):
    numbers = desk.dataset(f"user,store,time\n7.0,s,{T}\n").options
    versions = desk.dataset(f"user,store,time\n7.0,s,{T}\n7.5,s,{T}\n").options
    assert users(desk, "7.0", "new", inherited=numbers) == ["7", "new"]
    assert users(desk, "7.0", inherited=versions) == ["7.0"]
    assert (id_text("7.0", numbers), id_text("7.0", versions)) == ("7", "7.0")


def test_id_text():
    values = (7, np.int64(2**62), np.float32(12), 1.5, np.str_("007"))
    assert [id_text(value) for value in values] == ["7", "4611686018427387904", "12", "1.5", "007"]
    with pytest.raises(UserError, match="lost digits"):
        id_text(2.0**60)


@pytest.mark.parametrize(
    "cells",
    [
        ("1 x tea, 2 x jam", "1 x jam"),
        ("2× tea; 1× jam", "10× jam"),
        ("tea x2, jam x1", "jam x1"),
        ("tea, jam", "jam"),
        ("tea|jam|", "jam"),
        ("tea\njam", "jam"),
        ('["tea", "jam"]', "['jam']"),
        ("{tea,jam}", "{jam}"),
    ],
)
def test_items_listed_in_a_cell(desk, cells):
    assert baskets(desk, *cells) == [["jam", "tea"], ["jam"]]


def test_commas_in_names_are_kept(desk):
    names = ("Salt, sea", "Salt, rock", "3 x 4 frame", "Tea")
    assert baskets(desk, *names) == [[name] for name in names]
    assert baskets(desk, "1 x Salt, sea, 2 x Tea") == [["Salt, sea", "Tea"]]
    assert baskets(desk, "Pizza (big, thin), Tea", header="Items") == [["Pizza (big, thin)", "Tea"]]
    assert baskets(desk, "a, b", "b", item_separator="") == [["a, b"], ["b"]]
    assert baskets(desk, "4 x 6 print", "8 x 10 print") == [["4 x 6 print"], ["8 x 10 print"]]
    assert baskets(desk, '["a, b", "c"]', '{"a, b",c}', header="Items") == [["a, b", "c"]] * 2
    assert baskets(desk, "a b", item_separator=" ") == [["a", "b"]]


def test_a_list_of_records_is_refused(desk):
    table = pd.DataFrame({"user": ["u"], "items": [[{"sku": "a", "qty": 1}]], "time": T})
    for source in (table, pl.from_pandas(table), table.to_csv()):
        assert "lists records" in desk.refusal(source, "item")


def test_a_plural_header_over_one_item_a_row(desk):
    text = f'user,items,time\nu,"Salt, sea",{T}\nu,Tea,{T}\n'
    assert desk.orders(text, "item")[0][3] == ["Salt, sea", "Tea"]


def test_a_small_later_file_is_split_like_the_first(desk):
    lists = desk.dataset(f'user,item,time\nu,"a, b",{T}\nv,b,{T}\n', "item").options
    single = desk.dataset(f"user,item,time\nu,a,{T}\n", "item").options
    assert baskets(desk, "a, c", inherited=lists) == [["a", "c"]]
    assert baskets(desk, "3 x 4 frame", inherited=single) == [["3 x 4 frame"]]


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_typed_column_of_lists(desk, table):
    source = table({"user": ["u", "v", "w"], "items": [[1, 2], [], None], "time": [T] * 3})
    assert desk.orders(source, "item") == [("u", "", T, ["1", "2"])]


def test_read_table_keeps_the_sequence_and_repeats(desk):
    path = desk.write(f"Time,Customer ID,store\n{T},b,\n\n{T},007,s\n22 Mar 2021,b,s\n")
    table = read_table(path, ["user", "time"], ["store", "item"])
    assert {role: column.tolist() for role, column in table.items()} == {
        "user": ["b", "007", "b"],
        "time": [1616416200, 1616416200, 1616371200],
        "store": ["", "s", "s"],
    }
    with pytest.raises(UserError, match=r"orders\.csv:2: store is empty"):
        read_table(path, ["user", "store"])


def test_read_table_of_one_column_and_of_none_but_a_header(desk):
    assert read_table(desk.write('item\nSalt, sea\n\n"a;b"\nitem\n'), ["item"])[
        "item"
    ].tolist() == ["Salt, sea", "a;b", "item"]
    table = read_table(desk.write("user,time\n"), ["user", "time"])
    assert (len(table["user"]), table["time"].dtype) == (0, np.int64)


def test_read_table_reads_back_a_list_of_recommendations(desk):
    path = desk.write(
        f"user,time,rank,store,score,store_name\n'=1+1,{T},1,'-5,0.9,Swaad\n'x,{T},1,''@a,0.5,B\n"
    )
    settled = ReadOptions(user_column="Customer ID", store_column="Restaurant name")
    table = read_table(path, ["user", "store"], inherited=settled)
    assert (*table["user"], *table["store"]) == ("=1+1", "'x", "-5", "'@a")


def test_an_order_number_that_comes_back_days_later_is_another_order(desk):
    text = "order,user,store,time\n1,a,s,2021-03-13 12:30\n1,a,s,2021-03-20 12:30\n"
    assert len(desk.orders(text)) == 2


def test_an_order_in_two_files_counts_once_though_one_has_no_numbers(desk):
    first = desk.write("order,user,store,time\n1,a,s,2021-03-13 12:30\n", "a.csv")
    rows = "a,s,2021-03-13 12:30\na,s,2021-03-13 19:00\nb,s,2021-03-13 12:30\n"
    second = desk.write(f"user,store,time\n{rows}", "b.csv")
    assert desk.orders([first, second]) == desk.orders([second])


def test_a_file_of_dates_is_refused_beside_files_with_hours(desk):
    first = desk.write("user,store,time\na,s,2021-03-13 12:30\n", "a.csv")
    second = desk.write("user,store,time\n" + "a,s,2021-03-14\n" * 3, "b.csv")
    assert desk.refusal([first, second]).startswith(
        "b.csv:2: this file's orders have no time of day"
    )


@pytest.mark.parametrize("status", ["system_cancelled", "Auto-cancelled", "Delivery failed"])
def test_a_cancellation_may_name_who_made_it(desk, status):
    text = f"user,store,time,status\na,s,2021-03-13 12:30,{status}\nb,s,2021-03-13 12:30,Paid\n"
    assert [order[0] for order in desk.orders(text)] == ["b"]
