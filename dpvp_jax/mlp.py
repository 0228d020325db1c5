"""The prediction layer of DPVP and its baselines (Eq. 9)."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

HIDDEN = (400, 200)
PAIR_FLOPS = 2 * HIDDEN[0] * HIDDEN[1]
"""What a pair costs once both sides have been through the first layer."""
_SLOPE = 0.01


@jax.custom_jvp
def _leaky_relu(x: jax.Array) -> jax.Array:
    """As a maximum, which XLA's CPU code vectorises where it would branch on a `where`."""
    return jnp.maximum(x, _SLOPE * x)


_leaky_relu.defjvps(lambda dx, out, _: dx * (_SLOPE + (1 - _SLOPE) * (out > 0)))


class Mlp(nn.Module):
    """An MLP with LeakyReLU on concatenated parts of the given widths.

    Its first layer is linear, so each part goes through it alone: a user's part once for all of
    their stores, and a store's once for all users.
    """

    widths: tuple[int, ...]
    hidden: tuple[int, ...] = HIDDEN

    def setup(self) -> None:
        # One variance for all parts, as if the first layer were one matrix.
        spread = nn.initializers.uniform(2.0)
        scale = sum(self.widths) ** -0.5
        self.first = [
            self.param(f"first_{i}", lambda *a: (spread(*a) - 1) * scale, (width, self.hidden[0]))
            for i, width in enumerate(self.widths)
        ]
        self.bias = self.param("bias", nn.initializers.zeros, (self.hidden[0],))
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        self.layers = [nn.Dense(width, kernel_init=init) for width in (*self.hidden[1:], 1)]

    def __call__(self, *parts: jax.Array) -> jax.Array:
        """Scores [...] of parts [..., width] whose leading axes broadcast."""
        return self.finish(sum(self.project(i, part) for i, part in enumerate(parts)))

    def project(self, i: int, part: jax.Array) -> jax.Array:
        """Part i's share of the first layer: [..., width] to [..., hidden[0]]."""
        return self.project_together({i: part})

    def project_together(self, parts: Mapping[int, jax.Array]) -> jax.Array:
        """The sum of `project` over parts of one leading shape, as a single product."""
        joined = jnp.concatenate(list(parts.values()), axis=-1)
        kernel = jnp.concatenate([self.first[i] for i in parts])
        return (joined.reshape(-1, len(kernel)) @ kernel).reshape(*joined.shape[:-1], -1)

    def finish(self, projected: jax.Array | int) -> jax.Array:
        """Scores from the sum of every part's `project`."""
        hidden = projected + self.bias
        shape, hidden = hidden.shape[:-1], hidden.reshape(-1, self.hidden[0])
        for layer in self.layers:
            hidden = layer(_leaky_relu(hidden))
        return jnp.reshape(hidden, shape)
