"""Each trained baseline's epoch, beside the time that its arithmetic would take at best.

    python -m benchmarks.baselines --task=dpvp --data=meituan_trd.csv.gz
    python -m benchmarks.baselines --task=gloie --data=tms

The work is counted in the traced step (loss, gradient and AdamW): the FLOPs of its matrix
products, and the bytes of their operands and results, of the rows that it gathers or scatters,
and of AdamW's seven passes. Elementwise work counts as free.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np
from absl import app, flags

from benchmarks.timing import Machine, step_seconds
from dpvp_jax.registry import STORES
from gloie_jax.registry import BASKETS
from reco_core.models.base import Arrays, Model, Sizes, Stage
from reco_core.training.step import Objective, initial_variables
from reco_core.training.train import Request

BASELINES = {
    "dpvp": "neumf dnn enmf simplex ultragcn svd_gcn lightgcn gcn ngcf gat hgt",
    "gloie": "sets2sets dnntsp vae",
}
TASK = flags.DEFINE_enum("task", "dpvp", list(BASELINES), "Whose baselines.")
DATA = flags.DEFINE_string("data", "demo", "The log. Its default training part is used.")
MODELS = flags.DEFINE_list("models", None, "Default: the paper's trained baselines.")
STEPS = flags.DEFINE_integer("steps", 32, "Steps in each of three timed epochs.", lower_bound=1)


def step_work(model: Model, stage: Stage, variables: Arrays) -> np.ndarray:
    """FLOPs and bytes."""

    def loss(params: Arrays, variables: Arrays, graph: Arrays, batch: Arrays) -> Any:
        merged = {**variables, "params": {**variables["params"], **params}}
        noise = {"noise": jax.random.key(0)}
        return model.apply(merged, graph, batch, method=stage.loss, rngs=noise, mutable=True)[0]

    params = Objective.of(model, stage).trained(variables)
    batch = next(stage.batches(np.random.default_rng(0))).arrays
    traced = jax.make_jaxpr(jax.grad(loss))(params, variables, stage.graph, batch)
    return _work(traced.jaxpr) + np.array([0, 7 * sum(a.nbytes for a in jax.tree.leaves(params))])


def _work(program: jax.extend.core.Jaxpr) -> np.ndarray:
    return sum(_works(program), np.zeros(2))


def _works(program: Any) -> Iterator[np.ndarray]:
    for step in program.eqns:
        name = step.primitive.name
        if name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            left, result = step.invars[0].aval, step.outvars[0].aval
            flops = 2 * result.size * math.prod(left.shape[axis] for axis in summed)
            yield np.array([flops, _bytes(*step.invars, *step.outvars)])
        elif name == "gather":
            yield np.array([0, _bytes(*step.outvars)])
        elif name.startswith("scatter"):
            yield np.array([0, 2 * _bytes(step.invars[2])])
        elif inner := [_work(one) for one in jax.extend.core.jaxprs_in_params(step.params)]:
            # Only one branch of a condition runs, and a scan runs its body `length` times.
            yield np.max(inner, axis=0) * step.params.get("length", 1)


def _bytes(*values: Any) -> int:
    return sum(value.aval.size * value.aval.dtype.itemsize for value in values)


def main(_: Sequence[str]) -> None:
    task = {"dpvp": STORES, "gloie": BASKETS}[TASK.value]
    dataset, machine = Request.of(task, None, {}).read(DATA.value), Machine.measure()
    print(f"{dataset.source}, on {jax.devices()[0].device_kind} at {machine}\n")
    print("| Model | Stage | s an epoch | ms a step | GFLOP | GB | ms at best | Ratio |")
    print("|---" * 8 + "|")
    for name in MODELS.value or BASELINES[TASK.value].split():
        settings = {"epochs": 4, "steps_per_epoch": STEPS.value}
        recipe = Request.of(task, name, settings).recipe(dataset)
        log = recipe.split.train
        model = task.models.model(name)(recipe.config, Sizes.of(log))
        stages = model.stages(model.index(log), log)
        variables = initial_variables(model, stages, 0)
        for stage in stages:
            seconds, _loss = step_seconds(model, stage, variables)
            flops, moved = step_work(model, stage, variables)
            best = machine.seconds(flops, moved)
            print(
                f"| `{name}` | {stage.name} | {seconds * stage.steps:.2f} | {seconds * 1e3:.1f} "
                f"| {flops / 1e9:.2f} | {moved / 1e9:.3f} | {best * 1e3:.1f} "
                f"| {seconds / best:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
