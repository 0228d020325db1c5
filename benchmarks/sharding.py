"""What one training step needs of each device, computed from the compiled program.

    python -m benchmarks.sharding --model=dpvp --scale=10 --devices=1,2,4,8,16,32,64

A simulated log gives the graphs' layout. Its sizes are multiplied up to `--scale` times
MT-large, and the step is compiled on those abstract shapes for simulated CPU devices. Nothing
of that size is allocated or run. The compiler counts a loop's body once.
"""

import dataclasses
import functools
import inspect
import math
import re
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import app, flags

from dpvp_jax.registry import STORES
from gloie_jax.registry import BASKETS
from reco_core.data.orders import Orders
from reco_core.data.simulator import PRESETS, simulate
from reco_core.models.base import Arrays, Model, Sizes
from reco_core.models.weights import place_variables
from reco_core.ops import mesh
from reco_core.ops.sparse import Neighbours, SparseMatrix
from reco_core.reading import read_dataset
from reco_core.serving import scorer
from reco_core.training import step

_COLLECTIVE = re.compile(
    r" = (.+?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)\("
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_QUERIES = 64


class Cost(NamedTuple):
    """Of one call, on one device."""

    memory: float
    flops: float
    received: float

    @classmethod
    def of(cls, program: Any) -> "Cost":
        used = program.memory_analysis()
        kept = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
        received = received_bytes(program.as_text(), mesh.device_mesh().size)
        return cls(kept + used.temp_size_in_bytes, program.cost_analysis()["flops"], received)


def received_bytes(program: str, devices: int) -> float:
    """What a device receives in the collectives of an HLO text, by ring algorithms."""
    others = (devices - 1) / devices
    times = {"all-reduce": 2 * others, "reduce-scatter": devices - 1, "collective-permute": 1}
    total = 0.0
    for results, kind in _COLLECTIVE.findall(program):
        for bits, shape in _ARRAY.findall(results):
            elements = math.prod(int(length) for length in shape.split(",") if length)
            total += elements * int(bits or 8) / 8 * times.get(kind, others)
    return total


class Workload:
    """A model with its default settings, on the current mesh, for a log `times` as large."""

    def __init__(self, small: Model, log: Orders, times: int) -> None:
        self.small, self.log, self.times, self.index = small, log, times, small.index(log)
        self.model = small.clone(sizes=Sizes(*(size * times for size in small.sizes)))
        self.stages = small.stages(self.index, log)
        self.examples = [
            (self._enlarged(stage.graph), next(stage.batches(np.random.default_rng(0))).arrays)
            for stage in self.stages
        ]
        losses = tuple(stage.loss for stage in self.stages)
        initialise = functools.partial(inspect.unwrap(step.initialise), self.model, losses)
        self.variables = jax.eval_shape(mesh.unpad, jax.eval_shape(initialise, self.examples, 0))

    def steps(self) -> list[Any]:
        """Each stage's compiled step."""
        rates = step.Rates._make([*np.ones(3, np.float32), np.zeros(2, np.uint32)])
        programs = []
        for stage, (graph, batch) in zip(self.stages, self.examples, strict=True):
            objective = step.Objective.of(self.model, stage)
            trained = objective.trained(self.variables)
            moments = jax.eval_shape(step.optimiser(objective, rates).init, trained)
            state = place_variables(step.State(self.variables, moments, np.int32(0), np.float32(0)))
            group = mesh.place(jax.tree.map(lambda array: np.stack([array] * 4), batch), axis=1)
            arguments = objective, state, rates, graph, group, np.ones(4, np.int32)
            programs.append(_compiled(step.take_steps, *arguments))
        return programs

    def ranking(self) -> Any:
        """The compiled top 10 of the whole catalogue, for one batch of queries."""
        fixed = self.model, place_variables(self.variables)
        encoded = _compiled(scorer._encode, *fixed, self._enlarged(self.index.graph)).out_info
        inputs = self.small.inputs(self.index, self.log, np.arange(_QUERIES))
        queries = mesh.place((inputs, np.zeros(_QUERIES, np.int32), None, None))
        return _compiled(scorer._rank, 10, *fixed, encoded, queries)

    def _enlarged(self, graph: Arrays) -> Arrays:
        def one(node: Any) -> Any:
            if not isinstance(node, SparseMatrix):
                shape = (n * self.times if n in self.small.sizes else n for n in np.shape(node))
                return _shaped(node, *shape)
            rows, columns = (length * self.times for length in node.shape)
            forward = self._side(node.forward, rows, cut=node.tall)
            backward = self._side(node.backward, columns, cut=not node.tall)
            return dataclasses.replace(
                node, forward=forward, backward=backward, shape=(rows, columns)
            )

        shapes = jax.tree.map(one, graph, is_leaf=lambda node: isinstance(node, SparseMatrix))
        return mesh.place_graph(shapes)

    def _side(self, blocks: Neighbours, rows: int, *, cut: bool) -> Neighbours:
        rows = -(-rows // mesh.device_mesh().size) if cut else rows
        lengths = [rows] * 2 + [blocks.tail_rows.shape[-1] * self.times] * 3
        return Neighbours._make(
            _shaped(a, *a.shape[:-1], n) for a, n in zip(blocks, lengths, strict=True)
        )


def _shaped(like: Any, *shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(np.asarray(like).dtype))


def _compiled(function: Any, *arguments: Any) -> Any:
    return function.jitted().lower(*arguments).compile()


def simulated(name: str, sample: int) -> tuple[Model, Orders]:
    task = STORES if name in STORES.models.names() else BASKETS
    sizes = {key: n // sample for key, n in PRESETS["mt_large"].items() if key != "days"}
    log = read_dataset(simulate("mt_large", **sizes).dataset, task.catalogue).orders
    kind = task.models.model(name)
    return kind(kind.resolve(task.models.config(name, {}), log), Sizes.of(log)), log


def main(_: list[str]) -> None:
    options = flags.FLAGS
    counts, times = list(map(int, options.devices)), options.scale * options.sample
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", max(counts))
    model, log = simulated(options.model, options.sample)
    sizes = ", ".join(f"{n * times:,} {name}" for name, n in model.sizes._asdict().items())
    work = f"ranking for {_QUERIES} queries" if options.ranking else "its largest step"
    print(f"{options.model}, {work}; simulated: {sizes}, {len(log) * times:,} orders.")
    print("devices  memory_GB    GFLOPs  received_MB")
    for count in counts:
        with mesh.only(jax.devices()[:count]):
            workload = Workload(model, log, times)
            programs = [workload.ranking()] if options.ranking else workload.steps()
            memory, flops, received = max(map(Cost.of, programs))
        print(f"{count:7}{memory / 1e9:11.3f}{flops / 1e9:10.3f}{received / 1e6:13.1f}", flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("model", "dpvp", "Any model that trains.")
    flags.DEFINE_integer("scale", 10, "How many times MT-large.", lower_bound=1)
    flags.DEFINE_integer("sample", 1, "Simulates 1 / N of MT-large, to be quicker.", lower_bound=1)
    flags.DEFINE_list("devices", "1,2,4,8,16,32,64", "The device counts.")
    flags.DEFINE_bool("ranking", False, "Compiles the ranking of the catalogue instead.")
    app.run(main)
