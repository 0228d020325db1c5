"""DPVP's training step and its scoring, on the simulator at the sizes of the paper's data.

    python -m benchmarks.dpvp_step --size=mt_small

The baseline is the plain formulation: every layer of every graph for every node, by gather and
`segment_sum`. It has the same weights, gates and MLP, so the two losses agree.
"""

import dataclasses
import time
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from absl import app, flags

from benchmarks.timing import Machine, step_seconds
from dpvp_jax.dpvp import Dpvp, DpvpConfig, Encoded, Graphs, Users
from dpvp_jax.graphs import PeriodGraphs
from dpvp_jax.mlp import HIDDEN
from dpvp_jax.propagation import Propagated
from reco_core.data.orders import Orders
from reco_core.data.simulator import simulate
from reco_core.models.base import Sizes, Stage
from reco_core.models.weights import place_variables
from reco_core.ops.sparse import SparseMatrix, mean_rows, segment_product
from reco_core.serving.scorer import Scorer
from reco_core.training.step import initial_variables

SIZE = flags.DEFINE_enum("size", "mt_small", ["demo", "mt_small", "mt_large"], "The preset.")
STEPS = flags.DEFINE_integer("steps", 32, "Steps in each of three timed epochs.")
PLAIN = flags.DEFINE_bool("plain", True, "Also time the plain formulation.")


class PlainDpvp(Dpvp):
    @nn.nowrap
    def edge_lists(self, log: Orders) -> Graphs:
        graphs = PeriodGraphs(log)

        def edges(receiver: Any, sender: Any, graph: int) -> Any:
            means = mean_rows(graphs.counts(receiver, sender)[graph]).tocoo()
            return means.row.astype(np.int32), means.col.astype(np.int32), means.data

        levels: Any = [
            [
                {end: edges(*end, g) for leaf in leaves for end in ((hub, leaf), (leaf, hub))}
                for g in range(graphs.count)
            ]
            for (hub,), leaves in self.levels
        ]
        return Graphs(levels, graphs.top_foods(self.config.foods))

    def _propagate(self, graphs: Graphs) -> Encoded:
        levels = []
        for level, lists, tables in zip(self.levels, graphs.levels, self.tables, strict=True):
            totals = [self._layers(edges, dict(tables.of)) for edges in lists]
            hubs = jax.numpy.stack([total[level.hubs[0]] for total in totals], axis=1)
            levels.append(Propagated(hubs, [total["user"] for total in totals]))  # type: ignore[arg-type]
        return Encoded(tuple(levels), graphs.menus, ())

    def _layers(self, edges: Any, state: dict[Any, Any]) -> dict[str, Any]:
        total = dict(state)
        for layer in range(1, self.config.layers + 1):
            state, before = dict.fromkeys(state, 0.0), state
            for (to, of), (rows, columns, weights) in edges.items():
                state[to] += segment_product(
                    rows, columns, weights, before[of], size=len(before[to])
                )
            total = {kind: total[kind] + state[kind] / (layer + 1) for kind in total}
        return total

    def _tastes(self, encoded: Encoded, users: Users) -> list[jax.Array]:
        return [
            jax.numpy.stack([table[users.rows] for table in level.for_users])
            for level in encoded.levels
        ]


def pairs_per_second(scorer: Scorer) -> float:
    """In the paper's protocol: 100 stores for each of 4,096 orders."""
    log, rng = scorer.history, np.random.default_rng(0)
    orders = rng.integers(len(log), size=4096)
    stores = rng.integers(len(log.stores), size=(len(orders), 100), dtype=np.int32)
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        scorer.pairs(log.user[orders], log.time[orders], stores)
        seconds.append(time.perf_counter() - started)
    return stores.size / float(np.median(seconds[1:]))


def step_work(model: Dpvp, stage: Stage, variables: Any) -> tuple[float, float]:
    """The MLP's FLOPs, and the bytes of AdamW's seven passes and a row for each edge each way."""
    config = model.config
    assert config.batch_size is not None
    flops = 6 * config.batch_size * HIDDEN[0] * (3 * 4 * config.dim + 2 * HIDDEN[1])
    parts = jax.tree.leaves(stage.graph, is_leaf=lambda part: isinstance(part, SparseMatrix))
    edges = sum(int(m.to_graphs_tuple().n_edge[0]) for m in parts if isinstance(m, SparseMatrix))
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables))
    return flops, 4 * (7 * parameters + 2 * edges * config.dim)


def main(_: list[str]) -> None:
    log = simulate(SIZE.value).dataset.orders
    model = Dpvp(DpvpConfig(epochs=4, steps_per_epoch=STEPS.value), Sizes.of(log))
    index = model.index(log)
    (stage,) = model.stages(index, log)
    variables = initial_variables(model, [stage], 0)
    seconds, loss = step_seconds(model, stage, variables)
    rate = pairs_per_second(Scorer(model, place_variables(variables), index, log, "store"))
    print(
        f"| {SIZE.value} (simulated), {jax.devices()[0].device_kind} | ms a step | loss | pairs/s |"
    )
    print(f"|---|---|---|---|\n| dpvp | {seconds * 1e3:.0f} | {loss:.5f} | {rate:,.0f} |")
    if PLAIN.value:
        plain = PlainDpvp(model.config, model.sizes)
        plain_stage = dataclasses.replace(stage, graph=plain.edge_lists(log))
        seconds, loss = step_seconds(plain, plain_stage, variables)
        print(f"| plain segment_sum | {seconds * 1e3:.0f} | {loss:.5f} | |")
    (flops, moved), machine = step_work(model, stage, variables), Machine.measure()
    pair = 2 * HIDDEN[0] * (3 * model.config.dim + HIDDEN[1])
    print(f"| limit: {flops / 1e9:.1f} GFLOP and {moved / 1e9:.1f} GB, at {machine} ", end="")
    print(f"| {machine.seconds(flops, moved) * 1e3:.0f} | | {machine.flops / pair:,.0f} |")


if __name__ == "__main__":
    app.run(main)
