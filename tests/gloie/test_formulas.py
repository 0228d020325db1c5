"""DNNTSP, the VAE and the fusion against dense float64 NumPy, written from the formulas."""

import chex
import jax
import numpy as np
import pytest
import tweedie as oracle
from scipy.special import expit, log_softmax, softmax

from gloie_jax.registry import MODELS

ITEMS = 9
# Repeated pairs, a lone basket, gaps longer than eight steps, and items that arrive late.
USERS = [
    [[0, 1, 2], [0, 1], [3], [0, 1, 3], [1, 4]],
    [[5], [5, 6]],
    [[7, 2], *[[8]] * 10, [7, 2, 4], [8, 4], *[[0]] * 9, [8, 7, 3]],
    [[6, 3], [2], [6], [6, 5]],
]
PASTS = [baskets[:-1] for baskets in USERS]
SMALL = {"dim": 8, "heads": 2}


def vectors(baskets):
    return np.array([np.isin(np.arange(ITEMS), basket) for basket in baskets], dtype=float)


def graphs(baskets):
    """The user's items, and their [T, n, n] weighted adjacency matrices."""
    nodes = np.flatnonzero(vectors(baskets).any(axis=0))
    v = vectors(baskets)[:, nodes]
    weight = v.T @ v
    np.fill_diagonal(weight, 1)
    joined = np.maximum(v[:, :, None] * v[:, None, :], np.eye(len(nodes)))
    return nodes, joined * weight / weight.max()


def local_vectors(p, pasts, stats=None):
    """[users, items, d]: z for the items that a user has had, and the embedding elsewhere."""
    nodes, adjacency = zip(*map(graphs, pasts), strict=True)
    states = [p["item_embedding"][own] for own in nodes]
    dim = SMALL["dim"]
    for i in range(2):
        states = [a @ h @ p[f"convolution_{i}"] for a, h in zip(adjacency, states, strict=True)]
        cells = np.concatenate([h.reshape(-1, dim) for h in states])
        seen = stats[f"norms_{i}"] if stats else {"mean": cells.mean(0), "variance": cells.var(0)}
        normal = [(h - seen["mean"]) / np.sqrt(seen["variance"] + 1e-5) for h in states]
        norm = p[f"norms_{i}"]
        states = [np.maximum(h * norm["scale"] + norm["bias"], 0) for h in normal]
    out = np.stack([p["item_embedding"]] * len(pasts))
    for z, own, h in zip(out, nodes, states, strict=True):
        split = (*h.shape[:2], SMALL["heads"], -1)
        q, k, v = ((h @ p[name]).reshape(split) for name in ("query", "key", "value"))
        logits = np.einsum("tnhw,snhw->nhts", q, k) / np.sqrt(q.shape[-1])
        attention = softmax(np.where(np.tri(len(h)), logits, -np.inf), axis=-1)
        h = np.einsum("nhts,snhw->tnhw", attention, v).reshape(h.shape)
        gate = 0.5 + p["item_gate"][own, None]
        z[own] = (1 - gate) * z[own] + gate * ((h @ p["pooling"]) * h).sum(axis=0)
    return out


def decayed(pasts):
    return np.array([0.6 ** np.arange(len(past))[::-1] @ vectors(past) for past in pasts])


def decode(p, latents):
    return latents @ p["item_decoder"].T + p["item_bias"] + p["bias"]


def dnntsp_logits(p, config, pasts, stats=None):
    return local_vectors(p["local"], pasts, stats) @ p["readout"][:, 0] + p["bias"]


def gloie_logits(p, config, pasts, stats=None):
    vae, fusion, w0 = p["vae"], p["fusion"], p["readout"][:, 0]
    rebuilt = np.exp(decode(vae, decayed(pasts) @ vae["item_to_mean"] + vae["mean_bias"]))
    centred = rebuilt / rebuilt.max(axis=1, keepdims=True) - 0.5
    lifted = centred[..., None] * (fusion["lift"][:, 0] if config.learned_w else w0)
    z = local_vectors(p["local"], pasts, stats)
    if config.fusion == "attention":
        a = expit(((lifted @ fusion["query"].T) * (z @ fusion["key"].T)).sum(-1, keepdims=True))
    else:
        a = expit(fusion["item_share"])[:, None]
    had = decayed(pasts)[..., None] > 0
    return np.where(had, a * lifted + (1 - a) * z, lifted) @ w0 + p["bias"]


CASES = {
    "dnntsp": ("dnntsp", dnntsp_logits, SMALL),
    "gloie": ("gloie", gloie_logits, {**SMALL, "latents": 3}),
    "ablated": ("gloie_weight_fusion", gloie_logits, {**SMALL, "latents": 3, "learned_w": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradients(rig, case):
    name, logits_of, settings = CASES[case]
    made = rig(name, USERS, **settings)
    # One user's place is padding, which neither batch norm nor the loss may see.
    made.batch = made.model.examples(made.log).pack(np.array([2, 0, 3, 1]), 5, 64)
    targets = vectors([baskets[-1] for baskets in USERS])

    def loss(params):
        logits = logits_of(params, made.model.config, PASTS)
        return (np.logaddexp(0, logits) - targets * logits).mean()

    made.check_against(loss, trained=made.stages[-1].trains)


@pytest.mark.parametrize("case", ["dnntsp", "gloie"])
def test_scores_use_the_running_statistics_in_any_batch(rig, case):
    name, logits_of, settings = CASES[case]
    made = rig(name, USERS, **settings)
    params, stats = made.variables["params"], made.variables["batch_stats"]["local"]
    want = expit(logits_of(jax.tree.map(np.float64, params), made.model.config, USERS, stats))
    for users in ([3, 2, 0, 1, 2], [0]):
        scores = made.call("score", users)
        chex.assert_shape(scores, (len(users), ITEMS))
        np.testing.assert_allclose(scores, want[users], rtol=1e-3, atol=1e-5)


def test_attention_survives_huge_logits(rig):
    made = rig("dnntsp", USERS, **SMALL)
    local = made.variables["params"]["local"]
    local["query"] = local["query"] * 300
    params = jax.tree.map(np.float64, made.variables["params"])
    want = expit(dnntsp_logits(params, None, USERS, made.variables["batch_stats"]["local"]))
    np.testing.assert_allclose(made.call("score", [0]), want[:1], atol=1e-3)


def tweedie_shape(p):
    return 1.01 + 0.98 * expit(p["raw_power"]), np.exp(p["log_dispersion"])


def papers_loss(p, x, output):
    power, mean = tweedie_shape(p)[0], np.exp(output)
    return -x * mean ** (1 - power) / (1 - power) + mean ** (2 - power) / (2 - power)


def exact_loss(p, x, output):
    power, dispersion = tweedie_shape(p)
    return -oracle.tweedie.logpdf(x.ravel(), p=power, mu=np.exp(output).ravel(), phi=dispersion)


MISFITS = {
    "vae": papers_loss,
    "vae_exact": exact_loss,
    "vae_gaussian": lambda p, x, output: (x - output) ** 2 / 2,
    "vae_multinomial": lambda p, x, output: -x * log_softmax(output, axis=1),
}


@pytest.mark.parametrize("name", MISFITS)
def test_the_elbo_and_its_gradients(rig, name, monkeypatch):
    noise = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    made = rig(name, USERS, latents=3, kl_weight=0.7)
    made.batch = made.model.examples(made.log).pack(np.arange(4), 5, 64)
    normal = jax.random.normal
    monkeypatch.setattr(
        jax.random, "normal", lambda key, *rest: noise if rest == ((5, 3),) else normal(key, *rest)
    )

    def loss(params):
        p, x = params["vae"], decayed(PASTS)
        mean = x @ p["item_to_mean"] + p["mean_bias"]
        variance = np.exp(x @ p["item_to_log_variance"] + p["log_variance_bias"])
        output = decode(p, mean + np.sqrt(variance) * noise[:4])
        kl = (mean**2 + variance - 1 - np.log(variance)).sum() / 2
        return (MISFITS[name](p, x, output).sum() + 0.7 * kl) / len(x)

    made.check_against(loss)


def test_the_picture_and_the_reasons(rig):
    made = rig("gloie", USERS, **SMALL, latents=3)
    p, x = made.variables["params"]["vae"], decayed(USERS)
    picture = made.call("diagnostics", range(4))
    rebuilt = np.exp(decode(p, x @ p["item_to_mean"] + p["mean_bias"]))
    want = dict(zip(("power", "dispersion"), tweedie_shape(p), strict=True), x=x, mean=rebuilt)
    chex.assert_trees_all_close(picture, want, rtol=1e-4)

    picks = np.tile(np.arange(ITEMS, dtype=np.int32), (4, 1))
    lift = x[:, :, None] * (p["item_to_mean"] @ p["item_decoder"].T)
    strongest = np.where(lift.max(axis=1) > 0, lift.argmax(axis=1), -1)
    reasons = made.call("explain", range(4), picks).past
    np.testing.assert_array_equal(reasons, np.where(x > 0, picks, strongest))


@pytest.mark.parametrize(("items", "latents"), [(1000, 128), (1001, 512)])
def test_latents_follow_the_catalogue(log_of, items, latents):
    config = MODELS.model("gloie").resolve(MODELS.config("gloie", {}), log_of([[range(items)]]))
    assert config.latents == latents
