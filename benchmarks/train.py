"""A whole `train` command, from start to exit: its time, peak memory and test NDCG@10.

    python -m benchmarks.train --runs=meituan,dc,tms,tafeng
    python -m benchmarks.train --runs=mt_large

Each run starts with an empty compilation cache. `meituan` is `meituan_trd.csv.gz` in
$RECO_DATA_DIR. `mt_large` is the paper's DPVP on the simulator, cut short at 16 steps and
50 fully ranked targets.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

_MEITUAN = Path(os.environ.get("RECO_DATA_DIR", ""), "meituan_trd.csv.gz")
_SHORT_DPVP = ["--model=dpvp", "--epochs=1", "--steps_per_epoch=16", "--ranked_targets=50"]
COMMANDS = {
    "meituan": ["dpvp_jax", f"--data={_MEITUAN}", "--valid_days=2", "--test_days=2"],
    "mt_large": ["dpvp_jax", "--data=demo:mt_large", *_SHORT_DPVP],
    **{name: ["gloie_jax", f"--data={name}"] for name in ("dc", "tms", "tafeng")},
}
RUNS = flags.DEFINE_list("runs", ["meituan", "dc", "tms", "tafeng"], "The runs to time.")


def row(name: str, folder: Path) -> str:
    package, *arguments = COMMANDS[name]
    command = [sys.executable, "-m", package, "train", *arguments, f"--workdir={folder / 'run'}"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    started = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=sys.stderr) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{name} failed")
    epochs = map(json.loads, (folder / "run/log.jsonl").read_text().splitlines())
    steps = sum(epoch["train_seconds"] for epoch in epochs)
    ndcg = json.loads((folder / "run/metrics.json").read_text())["test"]["ndcg@10"]
    return f"| {name} | {seconds:.1f} | {steps:.1f} | {usage.ru_maxrss / 2**20:.1f} | {ndcg:.4f} |"


def main(_: list[str]) -> None:
    print("| Run | Seconds | Of which epochs | Peak GiB | NDCG@10 |\n|---|---|---|---|---|")
    for name in RUNS.value:
        with tempfile.TemporaryDirectory() as folder:
            print(row(name, Path(folder)), flush=True)


if __name__ == "__main__":
    app.run(main)
