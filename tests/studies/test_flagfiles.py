import re
from pathlib import Path

import pytest

from dpvp_jax.registry import STORES
from gloie_jax.registry import BASKETS

ROOT = Path(__file__).parents[2]
FLAGFILES = sorted((ROOT / "launch").glob("*/*.flags"))


@pytest.mark.parametrize("path", FLAGFILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_flagfile_lacks_nothing_but_data(shell, path):
    """Every name and setting is checked before the data are looked for."""
    flags = f"--flagfile={path}", "--data=absent.csv", "--workdir=study"
    assert shell.refusal(path.parent.name, "compare", *flags).startswith("absent.csv")
    assert f"--name={path.stem}\n" in path.read_text()
    assert f"`{path.parent.name}/{path.name}`" in (ROOT / "docs/compare.md").read_text()


@pytest.mark.parametrize("task", [STORES, BASKETS], ids=lambda task: task.command)
def test_every_model_is_in_a_study(task):
    text = "".join(path.read_text() for path in FLAGFILES if path.parent.name == task.command)
    entries = ",".join(re.findall(r"^--models=(.*)", text, re.M)).split(",")
    assert {entry.partition(":")[0] for entry in entries} == set(task.models.names())
