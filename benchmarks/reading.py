"""Time and memory to read and index a large order log in each usual form, and build its graphs.

    python -m benchmarks.reading --lines=10000000

The log is random: orders of 1 to 5 lines over a year, 20 lines a user, 20,000 stores and 100,000
items. `simulated.csv` comes from the simulator instead, in MT-large's proportions. Each form is
read in a fresh process. The peer is pandas, which only parses the clean CSV and numbers its ids.
"""

import concurrent.futures
import functools
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from absl import app, flags

from reco_core.data.simulator import PRESETS, simulate
from reco_core.reading import read_dataset

_EXPORT = "strftime(time, '%d/%m/%Y %I:%M:%S %p') AS time"
FORMS = {
    "clean.csv": "time, unnest(items) AS item",
    "export.csv": f"{_EXPORT}, '1 x ' || array_to_string(items, ', 2 x ') AS items",
    "log.parquet": "time, unnest(items) AS item",
}
"""Each file, and how it writes the time and the items."""
LINES = flags.DEFINE_integer("lines", 10_000_000, "Order lines in the log.")
FILES = flags.DEFINE_list("forms", [*FORMS, "simulated.csv"], "The forms to read.")
GRAPHS = flags.DEFINE_list("graphs", ["dpvp", "dpvp_plus"], "Also index plain CSVs for these.")
PEER = flags.DEFINE_bool("peer", True, "Also time pandas on the clean CSV.")


def write(path: Path, lines: int) -> None:
    import duckdb

    duckdb.execute("SET enable_progress_bar = false")
    if path.name == "simulated.csv":
        scale = lines / 2 / PRESETS["mt_large"]["orders"]
        sizes = {
            k: int(PRESETS["mt_large"][k] * scale) for k in ("users", "stores", "foods", "orders")
        }
        duckdb.from_df(simulate("mt_large", **sizes).table()).write_csv(str(path))
        return
    orders = lines // 3
    duckdb.execute(f"""
        COPY (
            SELECT n AS "order", 'c' || hash(n, 1) % {lines // 20} AS user,
                hash(n, 2) % 20000 AS store, {FORMS[path.name]}
            FROM (
                SELECT n, ['sku-' || hash(n, line) % 100000 FOR line IN range(1 + n % 5)] AS items,
                    TIMESTAMP '2024-01-01' + to_seconds(n * 31536000 // {orders}) AS time
                FROM range({orders}) AS orders(n))
        ) TO '{path}'""")


def ours(path: Path) -> None:
    read_dataset(path, "store")


def with_graphs(model: str, path: Path) -> None:
    from dpvp_jax import MODELS
    from reco_core.models.base import Sizes

    log, kind = read_dataset(path, "store").orders, MODELS.model(model)
    kind(kind.resolve(MODELS.config(model, {}), log), Sizes.of(log)).index(log)


def peer(path: Path) -> None:
    frame = pd.read_csv(path, dtype=str)
    pd.to_datetime(frame.pop("time"))
    for column in frame:
        pd.factorize(frame[column])


def measure(reader: Callable[[Path], None], path: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and the process's peak GiB."""
    wall, cpu = time.perf_counter(), time.process_time()
    reader(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return time.perf_counter() - wall, time.process_time() - cpu, peak


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a fresh process."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(_: list[str]) -> None:
    print(f"| {LINES.value:,} lines | MiB | Wall s | CPU s | Peak GiB |\n|---|---|---|---|---|")
    for form in FILES.value:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / form
            apart(write, path, LINES.value)
            readers: dict[str, Callable[[Path], None]] = {form: ours}
            if form in ("clean.csv", "simulated.csv"):
                for model in GRAPHS.value:
                    readers[f"{form}, and {model}'s graphs"] = functools.partial(with_graphs, model)
                if PEER.value:
                    readers[f"{form}, pandas"] = peer
            for name, reader in readers.items():
                wall, cpu, peak = apart(measure, reader, path)
                size = path.stat().st_size / 2**20
                print(f"| {name} | {size:.0f} | {wall:.1f} | {cpu:.1f} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    app.run(main)
