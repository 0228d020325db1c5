"""GLOIE (Jung et al., RecSys 2021): a Tweedie VAE for all items, fused with DNNTSP."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gloie_jax import fusion
from gloie_jax.dnntsp import Dnntsp, DnntspConfig, Logits
from gloie_jax.histories import Nodes
from gloie_jax.local import linear_init
from gloie_jax.packing import Packed, columns, rows_of
from gloie_jax.vae import Vae, VaeConfig
from reco_core.data.orders import Orders
from reco_core.models.base import Index, Stage
from reco_core.settings import Config, default, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class GloieConfig(VaeConfig, DnntspConfig):
    epochs: int = default(Config, "epochs", 30)
    fusion: str = setting(
        "attention",
        "What weighs the global part against the local: attention, or a learned weight per item.",
        choices=("attention", "weight"),
    )
    learned_w: bool = setting(False, "Learn w*, rather than tie it to the output layer's w_0.")


class Fusion(nn.Module):
    """The parameters of the paper's Equations 7 and 8."""

    config: GloieConfig
    items: int

    def setup(self) -> None:
        dim = self.config.dim
        if self.config.learned_w:
            self.lift = self.param("lift", linear_init, (dim, 1))
        if self.config.fusion == "attention":
            self.query = self.param("query", linear_init, (dim, dim))
            self.key = self.param("key", linear_init, (dim, dim))
        else:
            self.item_share = self.param("item_share", nn.initializers.zeros, self.items)

    def directions(self, readout: jax.Array) -> jax.Array:
        """[d, R]: the projections of z that are needed, w_0 [d, 1] first."""
        if self.config.fusion == "weight":
            return readout
        wanted = fusion.attention_direction(self.query, self.key, self._lift(readout))
        return jnp.concatenate([readout, wanted], axis=1)

    def __call__(
        self, nodes: Nodes, centred: jax.Array, local: jax.Array, readout: jax.Array
    ) -> Logits:
        """Logits without the bias, from x~ [B, items] and z's projections [nodes, R]."""
        gain = jnp.vdot(self._lift(readout), readout)
        had = centred.at[nodes.user, nodes.item].get(mode="clip")
        if self.config.fusion == "attention":
            share = nn.sigmoid(had * local[:, 1])
        else:
            share = nn.sigmoid(rows_of(self.item_share, nodes.item))
        return Logits(gain * centred, fusion.fuse(share, gain * had, local[:, 0]))

    def _lift(self, readout: jax.Array) -> jax.Array:
        return self.lift if self.config.learned_w else readout


class Gloie(Vae, Dnntsp):
    """The VAE trains first. It then stays fixed while DNNTSP and the fusion train."""

    config: GloieConfig

    score = Dnntsp.score

    def setup(self) -> None:
        Vae.setup(self)
        Dnntsp.setup(self)
        self.fusion = Fusion(self.config, self.sizes.items)

    @nn.nowrap
    def initial_bias(self) -> float:
        """A rare item's odds: most items have no term of their own that could learn them."""
        return -math.log(self.sizes.items)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        examples = self.examples(log)
        return [
            self.stage("vae", examples, loss="vae_loss", trains=("vae",), validate=False),
            self.stage("fusion", examples, trains=("local", "fusion", "readout", "bias")),
        ]

    def logits(self, batch: Packed, *, training: bool) -> Logits:
        centred = fusion.centre(self.vae.reconstruct(batch))
        local = self.local(batch, self.fusion.directions(self.readout), training=training)
        unseen, seen = self.fusion(columns(batch, Nodes), centred, local, self.readout)
        return Logits(unseen + self.bias, seen + self.bias)
