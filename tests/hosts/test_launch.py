"""The launcher, against stand-ins for gcloud and kubectl that only record their arguments."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from launch.__main__ import launch
from reco_core.errors import UserError

AWKWARD = '--data=my orders; it\'s $(HOME) `x` "7".csv'
TRAIN = ["--", "dpvp", "train", AWKWARD, "--workdir=gs://bucket/run"]
TPU_VM = ["tpu_vm", "--tpu=pod", "--zone=us-east5-b", "--project=shop"]
GKE = ["gke", "--name=stores", "--image=shop/reco:1", "--accelerator=tpu-v6e-slice"]

STAND_IN = f"""#!{sys.executable} -S
import json, os, sys
name = os.path.basename(sys.argv[0])
with open("calls.jsonl", "a") as calls:
    stdin = json.load(sys.stdin) if name == "kubectl" else None
    print(json.dumps([[name, *sys.argv[1:]], stdin]), file=calls)
sys.exit(int(os.environ.get("STATUS", 0)))
"""


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    """They are all that is on the PATH."""
    for name in ("gcloud", "kubectl", "python3", "env"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def calls():
    """Those made since the last look."""
    record = Path("calls.jsonl")
    lines = record.read_text().splitlines() if record.exists() else []
    record.unlink(missing_ok=True)
    return [json.loads(line) for line in lines]


def test_tpu_vm_copies_sets_up_and_runs_on_every_worker(tmp_path):
    Path("a:b.whl").touch()
    assert launch([*TPU_VM, "--copy=a:b.whl", "--setup=pip install *.whl", *TRAIN]) == 0
    copy, setup, train = (words for words, _ in calls())
    start = ["gcloud", "compute", "tpus", "tpu-vm"]
    end = ["--worker=all", "--zone=us-east5-b", "--project=shop"]
    assert copy == [*start, "scp", str(tmp_path / "a:b.whl"), "pod:", "--recurse", *end]
    assert setup == [*start, "ssh", "pod", "--command=pip install *.whl", *end]
    assert train[:6] + train[7:] == [*start, "ssh", "pod", *end]

    subprocess.run(["/bin/sh", "-c", train[6].removeprefix("--command=")], check=True)
    on_worker = ["python3", "-m", "dpvp_jax", *TRAIN[2:], "--distributed"]
    assert calls() == [[on_worker, None]]


def test_a_failed_call_ends_the_launch_with_its_status(monkeypatch):
    monkeypatch.setenv("STATUS", "3")
    assert launch([*TPU_VM, "--setup=false", *TRAIN]) == 3
    assert len(calls()) == 1


@pytest.mark.parametrize(
    ("topology", "hosts", "chips"), [("4x4", 4, 4), ("2x4x4", 8, 4), ("2x2", 1, 4), ("1x1", 1, 1)]
)
def test_a_jobset_has_a_pod_for_each_host(topology, hosts, chips):
    launch([*GKE, f"--topology={topology}", "--namespace=ml", *TRAIN])
    [(words, jobset)] = calls()
    assert words == ["kubectl", "create", "--namespace=ml", "--filename=-"]
    job = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]
    assert (job["parallelism"], job["completions"], job["backoffLimit"]) == (hosts, hosts, 0)
    pod = job["template"]["spec"]
    assert pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == topology
    [container] = pod["containers"]
    assert container["resources"] == {"limits": {"google.com/tpu": chips}}
    assert container["command"][4] == '--data=my orders; it\'s $$(HOME) `x` "7".csv'
    assert ("--distributed" in container["command"]) == (hosts > 1)


@pytest.mark.parametrize("target", [[*TPU_VM, "--setup=a && b"], [*GKE, "--topology=4x4"]])
def test_a_dry_run_prints_what_a_real_one_runs(target, capsys):
    launch([*target, "--dry_run", *TRAIN])
    assert calls() == []
    subprocess.run(["/bin/sh", "-c", capsys.readouterr().out], check=True)
    printed = calls()
    launch([*target, *TRAIN])
    assert printed and printed == calls()


def test_local_processes_differ_only_in_their_number(capsys):
    launch(["local", "--processes=3", "--devices=2", "--port=4321", "--dry_run", *TRAIN])
    subprocess.run(["/bin/sh", "-c", capsys.readouterr().out], check=True)
    shared = ["env", "JAX_PLATFORMS=cpu", "JAX_NUM_CPU_DEVICES=2", sys.executable, "-m", "dpvp_jax"]
    shared += [*TRAIN[2:], "--coordinator=127.0.0.1:4321", "--num_processes=3"]
    assert sorted(words for words, _ in calls()) == [
        [*shared, f"--process_id={number}"] for number in range(3)
    ]


def test_flagfiles_are_read_here_as_the_workers_lack_them():
    Path("inner.flags").write_text("# A sweep.\n--sweep=layers=1,2;dim=8\n")
    Path("outer.flags").write_text("--flagfile=inner.flags\n--workdir=gs://bucket/study\n")
    launch([*TPU_VM, "--", "gloie", "compare", "--flagfile=outer.flags", "--seeds=3"])
    [(words, _)] = calls()
    assert shlex.split(words[6].removeprefix("--command="))[2:-1] == [
        *("gloie_jax", "compare", "--sweep=layers=1,2;dim=8"),
        *("--workdir=gs://bucket/study", "--seeds=3"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["slurm", *TRAIN], "not a target"),
        (["local", "dpvp", "train"], "no command to launch"),
        (["local", "--processes=0", *TRAIN], "at least 1"),
        (["local", *TRAIN, "--flagfile=absent"], "absent"),
        (["tpu_vm", *TRAIN], "--tpu is missing"),
        (["tpu_vm", "--tpu=--help-me", *TRAIN], "--tpu cannot be"),
        ([*TPU_VM, "--copy=absent", *TRAIN], "does not exist"),
        ([*TPU_VM, *TRAIN, "--workdir", "runs/a"], "share no disk"),
        ([*GKE, "--topology=3x3", *TRAIN], "whole number of hosts"),
        ([*GKE, "--topology=4x4", "--name=My_Run", *TRAIN], "--name cannot be"),
    ],
)
def test_a_mistake_runs_nothing(arguments, message):
    with pytest.raises(UserError, match=message):
        launch(arguments)
    assert calls() == []


def test_a_missing_tool_is_named():
    Path("gcloud").unlink()
    with pytest.raises(UserError, match="gcloud is not on the PATH"):
        launch([*TPU_VM, *TRAIN])
