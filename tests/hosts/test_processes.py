"""The commands as two real processes: what they print, and how they end."""

import io
import json
import re
import signal

import pandas as pd
import pytest

from gloie_jax import BasketRecommender
from reco_core.errors import UserError
from reco_core.settings import Cluster

ENDLESS = "train", "--model=vae", "--latents=4", "--epochs=100000", "--patience=100000"
LAUNCH = "-m", "launch", "local", "--processes=2", "--", "gloie"


@pytest.fixture(scope="module")
def orders(tmp_path_factory, town):
    path = tmp_path_factory.mktemp("data") / "orders.csv"
    town.to_csv(path, index=False)
    return path


def wait_for(words, child):
    """Its standard error so far."""
    said = []
    for line in child.stderr:
        said.append(line)
        if words in line:
            return "".join(said)
    pytest.fail("".join(said))


def test_the_launcher_passes_on_sigterm_and_the_stopped_run_recommends(processes, orders, tmp_path):
    launcher = processes.start(*LAUNCH, *ENDLESS, f"--data={orders}", f"--workdir={tmp_path}")
    said = wait_for("epoch 2:", launcher)
    assert said.count("2 processes, 2 devices") == said.count("epoch 1:") == 1
    launcher.send_signal(signal.SIGTERM)
    _, errors = processes.finish(launcher, status=143)
    assert errors.count("Stopped and saved at") == 1
    [progress] = tmp_path.glob("checkpoints/*/progress.json")
    assert json.loads(progress.read_text())["progress"]["epoch"] >= 2

    output, _ = processes.finish(processes.start(*LAUNCH, "recommend", f"--workdir={tmp_path}"))
    expected = BasketRecommender.load(tmp_path).recommend()
    got = pd.read_csv(io.StringIO(output), dtype=expected.dtypes.to_dict())
    pd.testing.assert_frame_equal(got, expected, rtol=1e-4)


def test_two_processes_resume_a_run_and_a_kill_of_one_ends_both(processes, orders, tmp_path):
    train = "-m", "gloie_jax", *ENDLESS, f"--data={orders}", f"--workdir={tmp_path}"
    alone = processes.start(*train)
    wait_for("epoch 2:", alone)
    alone.terminate()
    stopped = re.search("saved at (.*);", alone.stderr.read())
    processes.finish(alone, status=143)
    leader, other = processes.start_two(*train)
    assert f"Resuming vae from {stopped[1]}." in wait_for(": loss", leader)

    other.kill()
    _, errors = processes.finish(leader, status=1)
    assert "lost contact with another process" in errors and "Traceback" not in errors
    assert len(BasketRecommender.load(tmp_path).recommend(k=2)) == 2 * 60


def test_a_file_that_one_process_lacks_is_one_message(processes, orders, tmp_path):
    train = "-m", "gloie_jax", *ENDLESS, f"--workdir={tmp_path / 'run'}"
    own = [f"--data={orders}"], [f"--data={tmp_path / 'absent.csv'}"]
    children = processes.start_two(*train, own=own)
    leader, other = (processes.finish(child, status=1)[1] for child in children)
    assert leader.splitlines()[-1].startswith(f"error: process 1: {tmp_path / 'absent.csv'}")
    assert other == ""
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"coordinator": "a:1"}, "need --num_processes and --process_id"),
        ({"coordinator": "a", "num_processes": 2, "process_id": 0}, "has no port"),
        ({"coordinator": "a:1", "num_processes": 2, "process_id": 2}, "from 0 to 1"),
    ],
)
def test_half_a_cluster_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        Cluster(**flags)
