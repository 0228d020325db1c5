"""The jitted part of training: initial weights, and a run of AdamW steps on the mesh."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reco_core.models.base import Arrays, Model, Stage
from reco_core.models.weights import place_variables
from reco_core.ops import mesh


class Objective(NamedTuple):
    """What a step is compiled for."""

    model: Model
    loss: str
    trains: tuple[str, ...] | None
    schedule: str

    @classmethod
    def of(cls, model: Model, stage: Stage) -> "Objective":
        return cls(model, stage.loss, stage.trains, stage.schedule)

    def trained(self, variables: Arrays) -> Arrays:
        params = variables["params"]
        return {name: params[name] for name in params if name in (self.trains or params)}


class Rates(NamedTuple):
    """What a step is not compiled for."""

    learning_rate: Any
    weight_decay: Any
    total_steps: Any
    seed: Any
    """uint32 [2]: the data of the key that each step folds its number into."""


class State(NamedTuple):
    """All that a step changes."""

    variables: Arrays
    optimiser: Arrays
    step: Any
    loss_sum: Any
    """Of this epoch's batches, each weighted by its examples."""


def optimiser(objective: Objective, rates: Rates) -> optax.GradientTransformation:
    def learning_rate(step: Any) -> Any:
        if objective.schedule == "constant":
            return rates.learning_rate
        return rates.learning_rate * optax.cosine_decay_schedule(1.0, 1)(step / rates.total_steps)

    return optax.adamw(learning_rate, weight_decay=rates.weight_decay)


def initial_variables(model: Model, stages: Sequence[Stage], seed: int) -> Arrays:
    """Host variables that cover every stage's loss. They do not depend on the devices."""
    rng = np.random.default_rng(seed)
    examples = [
        (mesh.place_graph(stage.graph), mesh.place(next(stage.batches(rng)).arrays))
        for stage in stages
    ]
    losses = tuple(stage.loss for stage in stages)
    return mesh.fetch(initialise(model, losses, examples, np.uint32(seed)))


def initial_state(objective: Objective, rates: Rates, variables: Arrays) -> State:
    """The host state at a stage's start."""
    shapes = jax.eval_shape(optimiser(objective, rates).init, objective.trained(variables))
    moments = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)
    return State(variables, moments, np.int32(0), np.float32(0))


def place_state(state: State) -> State:
    """A table's moments are split like the table. Steps donate these buffers, so they are new."""
    return place_variables(jax.tree.map(np.array, state))


@mesh.compiled(static_argnums=(0, 1))
def initialise(model: Model, losses: tuple[str, ...], examples: Arrays, seed: Any) -> Arrays:
    """Fresh variables, already split. `examples` has a graph and a batch for each loss."""

    def every_loss(module: Model) -> None:
        for loss, example in zip(losses, mesh.unpad(examples), strict=True):
            getattr(module, loss)(*example)

    params, noise = jax.random.split(jax.random.key(seed))
    return place_variables(model.init({"params": params, "noise": noise}, method=every_loss))


@mesh.compiled(static_argnums=0, donate_argnums=1)
def take_steps(
    objective: Objective, state: State, rates: Rates, graph: Arrays, batches: Arrays, examples: Any
) -> State:
    """A step for each of the stacked batches that has examples (int32 [K], zeros last).

    One call for several steps shares one dispatch and one set of temporary buffers among them.
    """
    graph, batches = mesh.unpad((graph, batches))
    adamw = optimiser(objective, rates)

    def step(i: Any, state: State) -> State:
        batch = jax.tree.map(lambda stacked: stacked[i], batches)
        key = jax.random.fold_in(jax.random.wrap_key_data(rates.seed), state.step)

        def merged(params: Arrays) -> Arrays:
            return {**state.variables, "params": {**state.variables["params"], **params}}

        def loss_of(params: Arrays) -> Any:
            return objective.model.apply(
                mesh.unpad(merged(params)),
                graph,
                batch,
                method=objective.loss,
                rngs={"noise": key},
                mutable=[name for name in state.variables if name != "params"],
            )

        params = objective.trained(state.variables)
        (loss, changed), gradient = jax.value_and_grad(loss_of, has_aux=True)(params)
        updates, moments = adamw.update(gradient, state.optimiser, params)
        variables = {**merged(optax.apply_updates(params, updates)), **changed}
        loss_sum = state.loss_sum + loss * examples[i]
        return place_variables(State(variables, moments, state.step + 1, loss_sum))

    return jax.lax.fori_loop(0, jnp.count_nonzero(examples), step, state)
