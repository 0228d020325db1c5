"""Basket JSON, folder layouts, the simulator and the public sets."""

import functools
import hashlib
import http.server
import json
import os
import threading
from pathlib import Path

import numpy as np
import platformdirs
import pytest

from reco_core.reading import public

SPLIT = {"test": {"u": [[3]]}, "train": {"u": [[1, 2], ["007"]]}, "validate": {"v": [[2]]}}


def test_baskets_keep_their_place(desk):
    plain = {"u": [[2, 1, 1], [], ["007", 3.0]], 7: [[1]], "idle": []}
    expected = [("7", "", "0", ["1"]), ("u", "", "0", ["1", "2"]), ("u", "", "1", ["007", "3"])]
    for source in (plain, desk.write("\ufeff" + json.dumps(plain), "a.json")):
        assert desk.orders(source, "item") == expected
        dataset = desk.dataset(source, "item")
        assert (dataset.user_part, dataset.notes) == (None, ("Left out 1 empty baskets.",))
    assert "no stores" in desk.refusal(plain, "store")


def test_people_of_different_parts_stay_apart(desk):
    dataset = desk.dataset(SPLIT, "item")
    parts = dict(zip(dataset.orders.users.ids, dataset.user_part.tolist(), strict=True))
    assert parts == {"u": 0, "v": 1, "test/u": 2}
    assert desk.orders(SPLIT, "item")[0] == ("test/u", "", "0", ["3"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"u": [[1]],\n}', "not JSON"),
        ("[[1]]", "not a map"),
        ("{}", "no baskets"),
        ('{"u": [1, 2]}', "user 'u' has no list of baskets"),
        ('{"u": [[[1]]]}', "not an item's id"),
        ('{"u": [[1]], "u": [[2]]}', "'u' comes twice"),
        ('{"train": {"u": [[1]]}, "tset": {}}', "'tset' is not a part"),
    ],
)
def test_bad_json(desk, text, words):
    assert words in desk.refusal(desk.write(text, "a.json"), "item")


def test_mt_small_keeps_its_split_and_negatives(desk):
    header = "user,res,itemlst,label,hour"
    desk.write(
        f'{header}\n1,10,"[2, 249]",1,12\n1,10,[2],1,12\n2,11,[],1,0\n2,12,[5],1,9\n2,13,[5],0,9\n',
        "train_data.csv",
    )
    held = "2,10,[7],0,8,0\n2,11,[5],1,8,0\n1,12,[2],1,19,1\n1,11,[7],0,19,1\n1,99,[7],0,19,1\n"
    desk.write(f"{header},sample_num\n{held}", "valid_data.csv")
    desk.write(f"{header},sample_num\n1,10,[2],1,7,0\n1,12,[2],0,7,0\n", "test_data.csv")
    desk.write("never opened", "user_res.pkl")
    assert desk.orders(desk.folder)[:4] == [
        ("1", "10", "1970-01-01 12:00:00", ["2"]),
        ("1", "10", "1970-01-01 12:00:00", ["2", "249"]),
        ("1", "10", "1970-01-03 07:00:00", ["2"]),
        ("1", "12", "1970-01-02 19:00:00", ["2"]),
    ]
    dataset = desk.dataset(desk.folder)
    orders, ids = dataset.orders, dataset.orders.stores.ids
    assert dataset.negatives.shape == (3, 99)
    targets = ids[orders.store[orders.time >= 86_400]]
    drawn = {
        store: ids[row[row >= 0]].tolist()
        for store, row in zip(targets, dataset.negatives, strict=True)
    }
    assert drawn == {"11": ["10"], "12": ["11"], "10": ["12"]}
    assert len(desk.orders(desk.folder, "item")) == 6
    desk.write(f"{header},sample_num\n1,10,[2],1,7,0\n1,12,[2],0,7,1\n", "test_data.csv")
    assert "test_data.csv:3: this sample_num" in desk.refusal(desk.folder)


def test_trd_joins_its_dishes_in_local_time(desk):
    header = "user_id\twm_order_id\twm_poi_id\taor_id\torder_timestamp\tdt\n"
    rows = "1\t100\t7\t0\t1616387400\t20210322\n2\t101\t8\t0\t1616391000\t20210322\n"
    desk.write(header + rows, "orders_train.txt")
    dishes = "wm_order_id\twm_food_spu_id\tdt\n100\t5\t0\n999\t4\t0\n100\t6\t0\n"
    desk.write(dishes, "orders_spu_train.txt")
    assert desk.orders(desk.folder) == [
        ("1", "7", "2021-03-22 12:30:00", ["5", "6"]),
        ("2", "8", "2021-03-22 13:30:00", []),
    ]
    assert desk.orders(desk.folder, "item") == [("1", "", "2021-03-22 12:30:00", ["5", "6"])]


def test_the_simulator_by_name(desk, monkeypatch):
    (desk.folder / "demo").mkdir()
    monkeypatch.chdir(desk.folder)
    stores = desk.dataset("demo:users=40,stores=8,orders=300")
    assert (stores.simulated, len(stores.orders), len(stores.orders.stores)) == (True, 300, 8)
    assert desk.dataset(stores) is stores
    baskets = desk.dataset(stores, "item").orders
    assert not baskets.stores
    np.testing.assert_array_equal(baskets.item, stores.orders.item)
    assert "not a number" in desk.refusal("demo:users=many")
    assert "no preset 'huge'" in desk.refusal("demo:huge")


@pytest.fixture
def server(desk, monkeypatch):
    """Serves the desk's folder on loopback in place of GitHub. Yields the paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    (desk.folder / "data").mkdir()
    handler = functools.partial(Handler, directory=desk.folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(public, "URL", f"http://127.0.0.1:{httpd.server_port}")
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda _: desk.folder / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("RECO_DATA_DIR", raising=False)
        yield asked
        httpd.shutdown()


BODY = b'{"u": [[1]]}'


@pytest.mark.parametrize(
    "checksum",
    [f"sha256:{hashlib.sha256(BODY).hexdigest()}", "git:bf64daad0d868686a765c60c1441b0ed8ad5937a"],
)
def test_a_public_set_is_checked_and_downloaded_once(desk, server, monkeypatch, checksum):
    monkeypatch.setitem(public.SETS, "dc", ("DC", checksum))
    cached = desk.folder / "cache/data/DC.json"
    assert "RECO_DATA_DIR" in desk.refusal("dc", "item")
    desk.write('{"u": [[2]]}', "data/DC/DC.json")
    assert "checksum is wrong" in desk.refusal("dc", "item")
    assert not list(cached.parent.iterdir())

    desk.write(BODY, "data/DC/DC.json")
    server.clear()
    assert desk.orders("dc", "item") == desk.orders("DC", "item") == [("u", "", "0", ["1"])]
    assert server == ["/data/DC/DC.json"]
    cached.write_text("damaged")
    assert desk.orders("dc", "item") == [("u", "", "0", ["1"])]


def test_a_local_copy_is_used_first(desk, server, monkeypatch):
    monkeypatch.setenv("RECO_DATA_DIR", str(desk.write(BODY, "TaoBao.json").parent))
    assert (desk.dataset("taobao", "item").source, server) == ("TaoBao", [])


@pytest.mark.parametrize(
    ("file", "catalogue", "sizes"),
    [
        ("DC.json", "item", {"users": 9010, "items": 217}),
        ("TMS.json", "item", {"users": 15_726, "items": 1565}),
        ("TaFeng.json", "item", {"users": 9841, "items": 4935}),
        ("meituan_trd.csv.gz", "store", {"time": 107_894, "users": 20_000, "stores": 2837}),
        ("zomato_delhi.csv.gz", "store", {"time": 21_131, "stores": 21, "items": 244}),
        ("online_retail.csv.gz", "item", {"time": 18_536, "users": 4339, "items": 3665}),
        ("groceries.csv", "item", {"time": 14_963, "users": 3898, "items": 167}),
    ],
)
def test_real_files_as_they_are(desk, file, catalogue, sizes):
    if "RECO_DATA_DIR" not in os.environ:
        pytest.skip("RECO_DATA_DIR is not set")
    orders = desk.dataset(Path(os.environ["RECO_DATA_DIR"]) / file, catalogue).orders
    assert {name: len(getattr(orders, name)) for name in sizes} == sizes
