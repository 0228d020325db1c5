import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from reco_core.cli.commands import COMMANDS
from reco_core.serving import output

ROOT = Path(__file__).parents[2]
TRAIN = "dpvp", "train", "--data=orders.csv", "--workdir=run", "--model=history"
RECOMMEND = "dpvp", "recommend", "--workdir=run", "--time=2021-03-09 12:00"


@pytest.fixture
def orders(shell, shop):
    shop.to_csv("orders.csv", index=False)


@pytest.fixture
def trained(shell, orders, shop_stores):
    shop_stores.save("run")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)


def test_train_prints_its_figures_and_a_second_train_changes_nothing(shell, orders):
    printed = shell(*TRAIN)
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert re.search(rf"ndcg@10 +{metrics['test']['ndcg@10']:.4f}", printed)
    assert "popularity" in printed
    assert {"hit@10", "mrr", "auc", "sampled_hit@10"} <= metrics["valid"].keys()
    assert Path("run/report.html").exists()
    before = shell.contents()
    assert shell(*TRAIN) == printed
    assert shell.contents() == before


def test_recommend_writes_to_standard_output_csv_and_parquet(shell, trained, shop_stores):
    printed = shell(*RECOMMEND, "--k=2")
    assert printed.startswith("user,time,rank,store,score\nann,2021-03-09 12:00:00,1,noodle,3.00")
    for name in ("lists/next.csv", "lists/next.parquet"):
        assert shell(*RECOMMEND, "--k=2", f"--output={name}") == ""
    assert Path("lists/next.csv").read_text() == printed
    expected = shop_stores.recommend(time="2021-03-09 12:00", k=2)
    pd.testing.assert_frame_equal(
        pd.read_parquet("lists/next.parquet"), expected, check_dtype=False
    )


def test_files_give_queries_filters_history_pairs_and_flags(shell, trained):
    Path("who.csv").write_text("user,time\neve,2021-03-10 19:00\nann,2021-03-10 12:00\n")
    Path("shut.csv").write_text("store\nnoodle\n")
    Path("today.csv").write_text("user,store,time\neve,cafe,2021-03-09 08:00\n")
    Path("night.flags").write_text("--workdir=run\n--k=1\n--history=today.csv\n")
    flags = "--flagfile=night.flags", "--queries=who.csv", "--deny=shut.csv", "--output=best.csv"
    shell("dpvp", "recommend", *flags)
    best = pd.read_csv("best.csv")
    assert best["store"].tolist() == ["cafe", "pizza"]
    scored = shell("dpvp", "score", "--workdir=run", "--pairs=best.csv", "--history=today.csv")
    assert pd.read_csv(io.StringIO(scored))["score"].tolist() == best["score"].tolist()
    assert "cafe,1,grill,1" in shell("dpvp", "similar", "--workdir=run", "--to=cafe")


def test_a_file_without_queries_gives_the_header_alone(shell, trained):
    Path("nobody.csv").write_text("user\n")
    assert shell(*RECOMMEND, "--queries=nobody.csv") == "user,time,rank,store,score\n"


@pytest.mark.parametrize("top", ["", "\n", "# Nightly\n"])
def test_a_flagfile_may_have_a_byte_order_mark(shell, trained, top):
    Path("night.flags").write_text(f"{top}--k=1\n", encoding="utf-8-sig")
    assert shell(*RECOMMEND, "--flagfile=night.flags") == shell(*RECOMMEND, "--k=1")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_standard_output_gets_a_message(shell, trained, monkeypatch):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert "No space left" in shell.refusal(*RECOMMEND)


def test_a_tilde_is_the_home_folder(shell, orders, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    shell(*TRAIN, "--workdir=~/run")
    shell(*RECOMMEND, "--workdir=~/run", "--output=~/lists.csv")
    assert {path.name for path in Path("home").iterdir()} == {"run", "lists.csv"}


def test_a_run_in_another_time_zone_is_another_run(shell, trained):
    assert "not Asia/Tokyo" in shell.refusal(*TRAIN, "--timezone=Asia/Tokyo")


def test_evaluate_prints_and_saves_the_figures(shell, trained):
    Path("later.csv").write_text("user,store,time\nann,pizza,2021-03-09 12:00\n")
    printed = shell("dpvp", "evaluate", "--workdir=run", "--data=later.csv", "--output=later.json")
    assert printed.startswith("later.csv: 1 test targets")
    assert re.search(r"mrr +0\.5000", printed)
    assert json.loads(Path("later.json").read_text())["test"]["mrr"] == 0.5


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data=gone.csv", "gone.csv"),
        ("--data=", "--data is missing"),
        ("--store_column=outlet", "outlet"),
        ("--valid_days=7", "too few"),
        ("--epochs=0", "at least 1"),
        ("--epochs=many", "--epochs='many' is not allowed; give a whole number"),
        ("--epoch=2", "did you mean --epochs"),
        ("--layers=2", "--layers is not a flag"),
        ("--model=best", "choose one of"),
        ("--timezone=Mars", "--timezone"),
        ("--flagfile=gone.flags", "gone.flags"),
        ("--workdir=orders.csv", "is a file"),
        ("--init_from=gone", "holds no run"),
        ("stray", "--name=value"),
    ],
)
def test_a_wrong_flag_of_train_changes_nothing(shell, orders, flag, message):
    assert message in shell.refusal(*TRAIN, flag)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("user,store,time\n", "no orders"),
        ("user,time\nann,2021-03-01 12:00\n", "--store_column"),
        ("user,store,time\nann,cafe,2021-03-01 12:00\nann,cafe,teatime\n", "orders.csv:3"),
        ("user,store,time\nann,cafe,2021-03-01 12:00\n", "1 day(s)"),
        ("user,store,time\nann,cafe,2021-03-01\nann,cafe,2021-03-02\n", "no time of day"),
    ],
)
def test_a_wrong_log_changes_nothing(shell, text, message):
    Path("orders.csv").write_text(text)
    assert message in shell.refusal(*TRAIN)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*TRAIN, "--seed=1"), "another run (--seed=0, not 1)"),
        ((*TRAIN, "--model=popularity"), "another run (--model=history)"),
        ((*TRAIN, "--data=demo"), "other data"),
        ((*RECOMMEND, "--k=0"), "at least 1"),
        ((*RECOMMEND, "--user="), "empty"),
        ((*RECOMMEND, "--output=lists.txt"), ".csv or .parquet"),
        ((*RECOMMEND, "--output=orders.csv/lists.csv"), "cannot write"),
        ((*RECOMMEND, "--output=orders.csv", "--queries=gone.csv"), "gone.csv"),
        ((*RECOMMEND, "--queries=orders.csv"), "keep one of them"),
        ((*RECOMMEND, "--workdir=gone"), "holds no run"),
        (("gloie", "recommend", "--workdir=run"), "trained by `dpvp`"),
        (("dpvp", "evaluate", "--workdir=run", "--output=run/metrics.json"), "part of the run"),
        (("dpvp", "export", "--workdir=run", "--output=orders.csv"), "is a file"),
        (("dpvp", "predict"), "not a command"),
    ],
)
def test_a_mistake_beside_a_run_changes_nothing(shell, trained, arguments, message):
    assert message in shell.refusal(*arguments)


@pytest.mark.parametrize("name", ["run.json", "orders.npz", "weights.npz", "metrics.json"])
def test_a_damaged_workdir_is_named(shell, trained, name):
    path = Path("run", name)
    path.write_bytes(path.read_bytes()[:-40])
    assert f"{name} is damaged" in shell.refusal(*RECOMMEND)


def test_a_newer_workdir_asks_for_an_upgrade(shell, trained):
    Path("run/run.json").write_text('{"format": 1000}')
    assert "upgrade" in shell.refusal(*RECOMMEND)


def test_a_failed_recommend_keeps_the_last_output(shell, trained, monkeypatch):
    def half(table, stream):
        stream.write(b"user,")
        raise OSError("No space left on device")

    shell(*RECOMMEND, "--output=next.csv")
    monkeypatch.setattr(output, "write_csv", half)
    assert "No space left" in shell.refusal(*RECOMMEND, "--output=next.csv")


def test_ids_stay_text_and_can_be_had_back_exactly(shell):
    formulas = ["=1+1", "'=1+1", "@SUM(A1)", "+A1", "-2+3"]
    others = ["-5", "007", "NA", "<b>x</b>", "x'); DROP TABLE t;--", 'a,"b"\nc', "a;=1", "面馆"]
    ids = sorted(formulas + others)
    lines = [(one, one, f"2021-03-0{day} 12:00") for one in ids for day in (1, 2, 3)]
    pd.DataFrame(lines, columns=["user", "store", "time"]).to_parquet("orders.parquet")
    shell(*TRAIN, "--data=orders.parquet")
    assert "<b>x" not in Path("run/report.html").read_text()
    for name in ("best.csv", "best.parquet"):
        shell(*RECOMMEND, "--k=1", f"--output={name}")
    assert pd.read_parquet("best.parquet")["store"].tolist() == ids
    with Path("best.csv").open(newline="", encoding="utf-8") as stream:
        cells = [row["store"] for row in csv.DictReader(stream)]
    assert cells == ["'" * (one in formulas) + one for one in ids]
    assert [re.sub(r"^'(?='*\s*[=+\-@])", "", cell) for cell in cells] == ids
    again = shell("dpvp", "recommend", "--workdir=run", "--queries=best.csv", "--k=1")
    assert again.encode() == Path("best.csv").read_bytes()


def test_help_lists_only_that_commands_flags(shell):
    flags = {name: set(re.findall(r"\n  --(\w+)", shell("gloie", name, "-h"))) for name in COMMANDS}
    assert flags["export"] >= {"workdir", "output"}
    assert flags["recommend"] >= {"user", "queries", "history", "k"}
    assert not flags["recommend"] & {"epochs", "data", "time"}
    assert "k" not in flags["train"]
    assert "--decay" in shell("gloie", "train", "--model=personal_toppop", "--help")


def test_the_reference_names_every_flag():
    page = (ROOT / "docs/commands.md").read_text()
    names = {name for one in COMMANDS.values() for group in one.groups for name in group.fields()}
    assert {name for name in names if f"`--{name}`" not in page} == set()


@pytest.mark.parametrize("package", ["dpvp_jax", "gloie_jax"])
def test_help_imports_nothing_slow(package):
    result = python("-X", "importtime", "-m", package, "train", "--help")
    assert "--workdir" in result.stdout
    assert not {"jax", "numpy", "pandas"} & set(re.findall(r"\| +(\S+)\n", result.stderr))


def test_a_mistake_ends_the_process_with_one_line():
    result = python("-m", "gloie_jax", "recommend", "--workdir=run", "--k=0")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "error: --k=0 is not allowed; give at least 1\n"


def test_importing_the_library_leaves_jax_and_logging_alone():
    script = """
import logging, os, jax
state = lambda: (dict(jax.config.values), dict(os.environ), logging.root.handlers[:])
before = state()
import dpvp_jax, gloie_jax
for package, name in ((dpvp_jax, "StoreRecommender"), (gloie_jax, "BasketRecommender")):
    task = getattr(package, name).task
    task.models.model(task.default_model)
after = state()
assert after[0].items() >= before[0].items() and after[1:] == before[1:]
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
