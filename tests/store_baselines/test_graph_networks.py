"""Each network against dense NumPy written from its paper's formulas."""

import numpy as np
import pytest


def symmetric(graph):
    degree = np.maximum(graph.sum(axis=1), 1)
    return graph / np.sqrt(np.outer(degree, degree))


def softmax_over(joined, logits):
    weights = np.exp(logits - logits.max(axis=1, keepdims=True)) * joined
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def gcn(graph, kind, nodes, first, second):
    a = symmetric(graph + np.eye(len(graph)))
    return a @ np.maximum(a @ nodes @ first["Dense_0"]["kernel"], 0) @ second["Dense_0"]["kernel"]


def lightgcn(graph, kind, nodes, first, second):
    a = symmetric(graph)
    return (nodes + a @ nodes + a @ a @ nodes) / 3


def ngcf(graph, kind, nodes, *layers):
    a, outputs = symmetric(graph), [nodes]
    for layer in layers:
        w1, w2 = layer["sum"]["kernel"], layer["product"]["kernel"]
        messages = nodes[None] @ w1 + (nodes[:, None] * nodes[None]) @ w2
        total = nodes @ w1 + (a[..., None] * messages).sum(axis=1)
        nodes = np.maximum(total, 0.2 * total)
        outputs.append(nodes / np.maximum(np.linalg.norm(nodes, axis=1, keepdims=True), 1e-9))
    return np.hstack(outputs)


def gat(graph, kind, nodes, *layers):
    def head(layer, h):
        z = nodes @ layer["kernel"][0, :, h]
        logits = (z @ layer["attention"][0, h])[:, None] + z @ layer["attention"][1, h]
        return softmax_over(graph + np.eye(len(graph)), np.maximum(logits, 0.2 * logits)) @ z

    for layer in layers:
        out = np.hstack([head(layer, h) for h in range(4)])
        nodes = np.where(out > 0, out, np.expm1(out))
    return out


def hgt(graph, kind, nodes, *layers):
    def head(layer, h):
        q, k, v = (
            np.einsum("nd,ndw->nw", nodes, layer[name][kind, :, h])
            for name in ("query", "key", "value")
        )
        relation = kind[:, None], kind[None], h
        logits = np.einsum("sw,tswv,tv->ts", k, layer["attention"][relation], q)
        weights = softmax_over(graph, logits * layer["prior"][relation][..., 0, 0] / np.sqrt(2))
        return np.einsum("ts,sw,tswv->tv", weights, v, layer["message"][relation])

    for layer in layers:
        x = np.hstack([head(layer, h) for h in range(4)])
        gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        nodes = nodes + np.einsum("nw,nwd->nd", gelu, layer["out"][kind])
        nodes -= nodes.mean(axis=1, keepdims=True)
        nodes /= np.sqrt(nodes.var(axis=1, keepdims=True) + 1e-6)
    return nodes


@pytest.mark.parametrize(
    ("formulas", "data"),
    [
        *((formulas, "log") for formulas in (gcn, lightgcn, ngcf, gat, hgt)),
        (lightgcn, "log_without_items"),
        (hgt, "log_without_items"),
    ],
)
def test_scores_and_a_batch_loss_follow_the_formulas(formulas, data, build, dense_graph, request):
    log = request.getfixturevalue(data)
    built = build(formulas.__name__, log)
    params, sizes = built.params, built.model.sizes
    tables = [params[n] for n in ("user_table", "store_table", "item_table") if n in params]
    layers = [params.get(f"layers_{i}") for i in range(2)]
    kind = np.repeat(np.arange(3), sizes)
    nodes = formulas(dense_graph(log), kind, np.concatenate(tables).astype(float), *layers)
    users, stores = nodes[kind == 0], nodes[kind == 1]
    np.testing.assert_allclose(built.encoded().users, users, rtol=1e-3, atol=1e-4)
    scores = users @ stores.T if formulas is ngcf else built.mlp(users[:, None], stores[None])
    np.testing.assert_allclose(built.scores(), scores, atol=1e-4 * np.abs(scores).max())

    # Training computes the last layer for the batch alone, and must still find these scores.
    pairs, last = built.epoch()[-1]
    picked = scores[last.nodes[pairs.user, None], last.nodes[pairs.store] - sizes.users]
    bpr = np.logaddexp(0, picked[:, 1] - picked[:, 0])[pairs.where].mean()
    assert built.loss(built.epoch()[-1]) == pytest.approx(bpr, rel=1e-3)


def test_an_epoch_holds_every_order_in_batches_of_one_shape(build, log):
    batches = build("lightgcn", log).epoch()
    assert len({batch.last.edges.sender.shape for batch in batches}) == 1
    seen = []
    for (user, store, _, where), last in batches:
        stores = last.nodes[store[where, 0]] - len(log.users)
        seen += zip(last.nodes[user[where]], stores, strict=True)
    assert sorted(seen) == sorted(zip(log.user, log.store, strict=True))
