"""An installed copy trains and recommends away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--isolated", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize(
    ("source", "command", "model", "first"),
    [(wheel, "dpvp", "history", "noodle"), (git_url, "gloie", "personal_toppop", "ramen")],
)
def test_an_installed_copy_runs(tmp_path, shop, source, command, model, first):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(tmp_path)], check=True)
    shop[shop["item"] != "tea"].to_csv(tmp_path / "orders.csv", index=False)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)

    assert str(site) in run(sys.executable, "-c", "import reco_core; print(reco_core.__file__)")
    script = site / "bin" / command
    run(script, "train", "--data=orders.csv", "--workdir=run", f"--model={model}")
    assert f",1,{first}," in run(script, "recommend", "--workdir=run", "--user=ann")
