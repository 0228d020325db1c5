"""GLOIE's global part: a variational autoencoder of a user's time-decayed sum of baskets."""

import dataclasses
import math
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from gloie_jax import tweedie
from gloie_jax.histories import (
    Baskets,
    HistoryConfig,
    HistoryModel,
    Lines,
    Nodes,
    Users,
    per_item,
    repeats_among,
    spread,
)
from gloie_jax.packing import Packed, columns, rows_of
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError
from reco_core.models.base import Arrays, Evidence, Index, Stage
from reco_core.ops import mesh
from reco_core.ops.losses import masked_mean
from reco_core.settings import Config, default, setting

_SMALL_CATALOGUE = 1000
_LOG_LIMIT = 30.0
"""Keeps exponentials finite for a history far larger than any in training."""


def decayed_sum(batch: Packed, tau: float) -> jax.Array:
    """float32 [nodes]: x = sum_k tau^(T - k) v_k at the items that each user has had."""
    lines = columns(batch, Lines)
    age = rows_of(columns(batch, Baskets).age, lines.basket)
    return jax.ops.segment_sum(jnp.float32(tau) ** age, lines.node, len(batch["Nodes"]))


def gaussian_kl(mean: jax.Array, log_variance: jax.Array) -> jax.Array:
    """KL divergence from a diagonal Gaussian to the standard one, over the last axis.

    >>> float(gaussian_kl(jnp.array([3.0, 0.0]), jnp.zeros(2)))  # 3 * 3 / 2
    4.5
    """
    return 0.5 * (mean**2 + jnp.expm1(log_variance) - log_variance).sum(axis=-1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VaeConfig(HistoryConfig):
    epochs: int = default(Config, "epochs", 30)
    tau: float = setting(0.6, "Weight of a basket, relative to the next one.", low=0, high=1)
    latents: int | None = setting(
        None, "The VAE's latents. Default: 128 up to 1,000 items, else 512.", low=1, high=8192
    )
    distribution: str = setting(
        "tweedie", "The VAE's output distribution.", choices=("tweedie", "gaussian", "multinomial")
    )
    exact_density: bool = setting(
        False,
        "Train on the exact Tweedie density, with a learned dispersion, not the paper's loss.",
    )
    kl_weight: float = setting(1.0, "Weight of the KL term in the ELBO.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exact_density and self.distribution != "tweedie":
            raise UserError(
                f"--exact_density is for the Tweedie output, not the {self.distribution}; remove it"
            )


class Autoencoder(nn.Module):
    """One linear layer each way."""

    config: VaeConfig
    items: int

    def setup(self) -> None:
        zeros, latents = nn.initializers.zeros, self.config.latents
        table = nn.initializers.normal(0.01), (self.items, latents)
        self.item_to_mean = self.param("item_to_mean", *table)
        self.item_to_log_variance = self.param("item_to_log_variance", *table)
        self.mean_bias = self.param("mean_bias", zeros, latents)
        self.log_variance_bias = self.param("log_variance_bias", zeros, latents)
        self.item_decoder = self.param("item_decoder", *table)
        self.item_bias = self.param("item_bias", zeros, self.items)
        # Shared, so that an item with a row of zeros is reconstructed as a rare one.
        rare = 0.0 if self.config.distribution == "gaussian" else -math.log(self.items)
        self.bias = self.param("bias", nn.initializers.constant(rare), ())
        self.raw_power = self.param("raw_power", zeros, ())
        self.log_dispersion = self.param("log_dispersion", zeros, ())

    def loss(self, batch: Packed) -> jax.Array:
        """Minus the ELBO of x, from one draw of the latents, averaged over real users."""
        x = self._x(batch)
        mean = x @ self.item_to_mean + self.mean_bias
        log_variance = x @ self.item_to_log_variance + self.log_variance_bias
        log_variance = jnp.clip(log_variance, -_LOG_LIMIT, _LOG_LIMIT)
        noise = jax.random.normal(self.make_rng("noise"), mean.shape)
        misfit = self._misfit(batch, x, self._decode(mean + noise * jnp.exp(log_variance / 2)))
        losses = misfit + self.config.kl_weight * gaussian_kl(mean, log_variance)
        return masked_mean(losses, where=columns(batch, Users).real > 0)

    def reconstruct(self, batch: Packed) -> jax.Array:
        """float32 [B, items]: the output distribution's mean, at the latents' mean."""
        x = self._x(batch)
        output = self._decode(x @ self.item_to_mean + self.mean_bias)
        if self.config.distribution == "multinomial":
            return nn.softmax(output) * x.sum(axis=1, keepdims=True)
        return output if self.config.distribution == "gaussian" else _positive(output)

    def evidence(self, batch: Packed, picks: jax.Array) -> Evidence:
        """A repeat is its own reason. For a new item, it is the past one that lifts it most."""
        nodes = columns(batch, Nodes)
        pushes = decayed_sum(batch, self.config.tau)[:, None] * self.item_to_mean[nodes.item]

        def strongest(pick: jax.Array) -> jax.Array:
            lift = (pushes * rows_of(self.item_decoder[pick], nodes.user)).sum(axis=1)
            best = jax.ops.segment_max(lift, nodes.user, len(pick))
            item = jnp.where((lift == rows_of(best, nodes.user)) & (lift > 0), nodes.item, -1)
            return jnp.full_like(pick, -1).at[nodes.user].max(item, mode="drop")

        return Evidence(repeats_among(batch, picks, self.items, jax.lax.map(strongest, picks.T).T))

    def picture(self, batch: Packed) -> dict[str, jax.Array]:
        """x and its reconstruction; for a Tweedie output, its power and dispersion too."""
        shape = self._shape() if self.config.distribution == "tweedie" else {}
        return {"x": self._x(batch), "mean": self.reconstruct(batch), **shape}

    def _x(self, batch: Packed) -> jax.Array:
        return mesh.split(per_item(batch, decayed_sum(batch, self.config.tau), self.items), axis=1)

    def _decode(self, latents: jax.Array) -> jax.Array:
        output = mesh.split(latents, None) @ self.item_decoder.T
        return mesh.split(output, axis=1) + (self.item_bias + self.bias)

    def _shape(self) -> dict[str, jax.Array]:
        power = tweedie.bounded_power(self.raw_power)
        return {"power": power, "dispersion": jnp.exp(self.log_dispersion)}

    def _misfit(self, batch: Packed, x: jax.Array, output: jax.Array) -> jax.Array:
        """float32 [B]: minus the log-likelihood of x, up to a constant."""
        if self.config.distribution == "gaussian":
            return 0.5 * ((x - output) ** 2).sum(axis=1)
        if self.config.distribution == "multinomial":
            return -(x * nn.log_softmax(output)).sum(axis=1)
        mean, shape = _positive(output), self._shape()
        if not self.config.exact_density:
            return tweedie.tweedie_loss(x, mean, shape["power"]).sum(axis=1)
        nodes = columns(batch, Nodes)
        had = (part.at[nodes.user, nodes.item].get(mode="clip") for part in (x, mean))
        zeros = tweedie.log_zero_probability(mean, **shape)
        return -spread(batch, tweedie.log_density(*had, **shape), zeros).sum(axis=1)


def _positive(output: jax.Array) -> jax.Array:
    return jnp.exp(jnp.clip(output, -_LOG_LIMIT, _LOG_LIMIT))


class Vae(HistoryModel):
    """The global part alone: an item's score is its reconstructed x."""

    config: VaeConfig

    pair_flops: ClassVar[int] = 2000

    @classmethod
    def resolve(cls, config: Any, log: Orders) -> Any:
        return config.fill(latents=128 if len(log.items) <= _SMALL_CATALOGUE else 512)

    def setup(self) -> None:
        self.vae = Autoencoder(self.config, self.sizes.items)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        return [self.stage("vae", self.examples(log), loss="vae_loss")]

    def vae_loss(self, graph: None, batch: Packed) -> jax.Array:
        return self.vae.loss(batch)

    def score(self, encoded: Arrays, inputs: Packed, when: jax.Array) -> jax.Array:
        return self.vae.reconstruct(inputs)

    def explain(
        self, encoded: Arrays, inputs: Packed, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        return self.vae.evidence(inputs, picks)

    def embeddings(self, encoded: Arrays) -> dict[Entity, jax.Array]:
        return {"item": self.vae.item_decoder}

    def diagnostics(self, encoded: Arrays, inputs: Packed, when: jax.Array) -> dict[str, jax.Array]:
        return self.vae.picture(inputs)
