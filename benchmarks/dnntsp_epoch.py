"""Seconds for an epoch of DNNTSP (batch 64, d = 32), beside a plain formulation and Cornac's.

    python -m benchmarks.dnntsp_epoch --data=dc,tms,tafeng

Ours is the fit loop's own `train_seconds`, batch preparation included: the median over the
epochs after the first, which compiles. The others train on a random sample of the users, and
their time is scaled to the whole. Cornac needs the `bench` extra.
"""

import collections
import functools
import time
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import rich.console
import rich.table
from absl import app, flags

from benchmarks.timing import Machine
from gloie_jax.dnntsp import Dnntsp, DnntspConfig
from gloie_jax.histories import Lines, Nodes, Targets, Users
from gloie_jax.local import States, convolve
from gloie_jax.packing import Packed, columns, rows_of
from reco_core.data.orders import Orders
from reco_core.data.splits import split
from reco_core.models.base import Sizes
from reco_core.ops.losses import masked_mean
from reco_core.reading import read_dataset
from reco_core.settings import ReadOptions, RunOptions
from reco_core.training.fit import fit
from reco_core.training.step import initial_variables

DATA = flags.DEFINE_list("data", ["dc", "tms", "tafeng"], "Data sets, or files.")
PEERS = flags.DEFINE_list("peers", ["plain", "cornac"], "What to compare with.")
BATCHES = flags.DEFINE_integer("batches", 20, "Batches that a peer is timed on.", lower_bound=1)

BATCH, DIM, HEADS = 64, 32, 4


class Plain(Dnntsp):
    """The same loss from a state per (node, step), T x T attention and [B, items, d] vectors."""

    steps: int = 1

    def loss(self, graph: None, batch: Packed) -> jax.Array:
        if self.is_initializing():
            return super().loss(graph, batch)
        local, nodes, users = self.local, columns(batch, Nodes), columns(batch, Users)
        real = jnp.arange(self.steps) < rows_of(users.baskets, nodes.user)[:, None]
        real = (real & (nodes.times > 0)[:, None])[..., None]
        embedded = local.item_embedding[nodes.item]
        states = jnp.repeat(embedded[:, None], self.steps, axis=1)
        for i, kernel in enumerate(local.kernels):
            norm = local.variables["params"][f"norms_{i}"]
            states = _convolve(batch, states) @ kernel
            states = nn.standardize(states, axis=(0, 1), where=real)
            states = nn.relu(states * norm["scale"] + norm["bias"])
        heads = (
            (states @ kernel).reshape(len(states), self.steps, HEADS, -1)
            for kernel in (local.query, local.key, local.value)
        )
        states = jax.nn.dot_product_attention(*heads, is_causal=True).reshape(states.shape)
        pooled = jnp.where(real, (states @ local.pooling) * states, 0).sum(axis=1)
        gate = 0.5 + local.item_gate[nodes.item, None]
        places = jnp.tile(local.item_embedding, (len(users.real), 1, 1)).at[nodes.user, nodes.item]
        vectors = places.set((1 - gate) * embedded + gate * pooled, mode="drop")
        logits = vectors @ self.readout[:, 0] + self.bias
        target = jnp.zeros_like(logits).at[columns(batch, Targets)].set(1, mode="drop")
        return masked_mean(nn.softplus(logits) - target * logits, where=users.real[:, None] > 0)


def _convolve(batch: Packed, states: jax.Array) -> jax.Array:
    lines = columns(batch, Lines)
    cells = lines.node, lines.misses + lines.hits
    flat = States(states.reshape(len(states), -1), states.at[cells].get(mode="clip"))
    absent, present = convolve(batch, flat)
    return absent.reshape(states.shape).at[cells].set(present, mode="drop")


def epochs_of(kind: Any, log: Orders, **settings: Any) -> list[dict[str, Any]]:
    model = kind(DnntspConfig(**settings), Sizes.of(log))
    stages = [model.stage("dnntsp", model.examples(log), validate=False)]
    return fit(model, stages, initial_variables(model, stages, 0), lambda _: ("", 0.0), 0)[1]


def seconds_per_example(epochs: Sequence[dict[str, Any]]) -> float:
    return float(np.median([epoch["train_seconds"] / epoch["examples"] for epoch in epochs[1:]]))


def plain(log: Orders) -> float:
    steps = min(np.diff(log.user_starts).max() - 1, DnntspConfig().max_baskets)
    kind = functools.partial(Plain, steps=int(steps))
    epochs = epochs_of(kind, log, epochs=4, steps_per_epoch=BATCHES.value)
    ours = epochs_of(Dnntsp, log, epochs=1, steps_per_epoch=BATCHES.value)
    np.testing.assert_allclose(epochs[0]["loss"], ours[0]["loss"], rtol=1e-3)
    return seconds_per_example(epochs)


def cornac(log: Orders) -> float:
    from cornac.data import BasketDataset
    from cornac.models import DNNTSP

    def seconds(users: np.ndarray) -> float:
        some = log.select(np.isin(log.user, users))
        order = some.line_order
        data = BasketDataset.build(
            list(zip(some.user[order].tolist(), order.tolist(), some.item.tolist(), strict=True)),
            global_iid_map=collections.OrderedDict((i, i) for i in range(len(log.items))),
        )
        model = DNNTSP(
            emb_dim=DIM, batch_size=BATCH, n_epochs=1, loss_type="multi_label_soft_margin"
        )
        started = time.perf_counter()
        model.fit(data)
        return time.perf_counter() - started

    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(log.user_starts) > 1))
    seconds(users[:2])  # Imports and warms PyTorch.
    sample = users[: BATCH * BATCHES.value]
    return seconds(sample) / len(sample)


def flops(log: Orders) -> float:
    """An epoch's dense products, forward and twice backward: the least that it must compute."""
    model = Dnntsp(DnntspConfig(), Sizes.of(log))
    examples = model.examples(log)
    batch = examples.pack(np.arange(len(examples)), len(examples), 1)
    nodes = np.count_nonzero(columns(batch, Nodes).times)
    lines = columns(batch, Nodes).times.sum()
    # Each node has both convolutions and a query; each line the second, a query and a key.
    return float(3 * 2 * DIM * DIM * 3 * (nodes + lines))


def main(_: Sequence[str]) -> None:
    peers = {name: {"plain": plain, "cornac": cornac}[name] for name in PEERS.value}
    table = rich.table.Table("data", "ours", *peers, "GFLOP", "at the machine's peak")
    peak = Machine.measure().flops
    for name in DATA.value:
        log = split(read_dataset(name, "item", ReadOptions()), "item", RunOptions()).train
        epochs = epochs_of(Dnntsp, log, epochs=8)
        examples = epochs[0]["examples"]
        ours, work = seconds_per_example(epochs) * examples, flops(log)
        theirs = (peer(log) * examples for peer in peers.values())
        table.add_row(
            name,
            f"{ours:.3f} s",
            *(f"{seconds:.2f} s ({seconds / ours:.1f}x)" for seconds in theirs),
            f"{work / 1e9:.2f}",
            f"{work / peak:.3f} s ({peak / 1e9:.0f} GFLOPS)",
        )
    rich.console.Console().print(table)


if __name__ == "__main__":
    app.run(main)
