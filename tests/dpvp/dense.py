"""DPVP in dense float64 NumPy, one pair at a time, written from the paper's equations."""

import itertools

import numpy as np

RELATIONS = {
    "dual": [
        ([("user", "store"), ("store", "item")], ["store"]),
        ([("user", "item"), ("store", "item")], ["item"]),
    ],
    "store": [([("user", "store"), ("store", "item")], ["store"])],
    "food": [([("user", "item"), ("store", "item")], ["item"])],
    "user_store": [([("user", "store")], ["store"])],
    "user_food": [([("user", "item")], ["item"])],
    "global": [([("user", "store"), ("user", "item"), ("store", "item")], ["store", "item"])],
}


def period(hour):
    return 0 if 5 <= hour < 10 else 1 if 10 <= hour < 15 else 2 if 15 <= hour < 20 else 3


def edge_counts(log, first, second, only_period=None):
    counts = np.zeros((len(log.vocabulary(first)), len(log.vocabulary(second))))
    for i in range(len(log)):
        if only_period in (None, period(log.time[i] // 3600 % 24)):
            foods = log.item[log.starts[i] : log.starts[i + 1]]
            nodes = {"user": [log.user[i]], "store": [log.store[i]], "item": foods}
            for a, b in itertools.product(nodes[first], nodes[second]):
                counts[a, b] += 1
    return counts


def propagated(log, relations, tables, layers, only_period):
    state, total = dict(tables), dict(tables)
    for layer in range(1, layers + 1):
        new = {kind: np.zeros_like(table) for kind, table in tables.items()}
        for first, second in relations:
            counts = edge_counts(log, first, second, only_period)
            new[first] += counts @ state[second] / counts.sum(1, keepdims=True).clip(1)
            new[second] += counts.T @ state[first] / counts.T.sum(1, keepdims=True).clip(1)
        state = new
        total = {kind: total[kind] + state[kind] / (layer + 1) for kind in total}
    return total


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def food_set(user, foods):
    return softmax(foods @ user) @ foods if len(foods) else np.zeros_like(user)


def scorer(log, config, params):
    """Returns score(user, store, hour)."""
    gated = config.time_model == "gate"
    sides = []
    for number, (relations, targets) in enumerate(RELATIONS[config.levels]):
        tables = {k.removesuffix("_table"): v for k, v in params[f"tables_{number}"].items()}
        graphs = [
            propagated(log, relations, tables, config.layers, only)
            for only in ([None, 0, 1, 2, 3] if gated else [None])
        ]
        sides += [(graphs, target) for target in targets]
    sold = edge_counts(log, "store", "item")
    mlp = params["mlp"]

    def score(user, store, hour):
        menu = [f for f in np.argsort(-sold[store], kind="stable") if sold[store, f]][
            : config.foods
        ]
        if config.time_model != "none":
            time = params["times"][hour if config.time_unit == "hour" else period(hour)]
        inputs = []
        for side, (graphs, target) in enumerate(sides):
            users = [graph["user"][user] for graph in graphs]
            targets = [
                graph["store"][store] if target == "store" else food_set(own, graph["item"][menu])
                for graph, own in zip(graphs, users, strict=True)
            ]
            for name, (day, *periods) in (("user", users), ("target", targets)):
                if not gated or config.day_inputs:
                    inputs.append(day)
                if gated:
                    gate = params[f"{name}_gates_{side}"]
                    w = np.vstack([gate["day"]["kernel"], gate["time"]["kernel"]])
                    query = np.concatenate([day, time]) @ w + gate["day"]["bias"]
                    inputs.append(softmax(np.array(periods) @ query) @ np.array(periods))
        if config.time_model == "embedding":
            inputs.append(time)
        first = np.vstack([mlp[f"first_{i}"] for i in range(len(inputs))])
        hidden = np.concatenate(inputs) @ first + mlp["bias"]
        for layer in (mlp["layers_0"], mlp["layers_1"]):
            hidden = np.where(hidden > 0, hidden, 0.01 * hidden) @ layer["kernel"] + layer["bias"]
        return hidden[0]

    return score


def loss(log, config, params, pairs):
    score = scorer(log, config, params)
    margins = [
        score(user, ordered, hour) - score(user, other, hour)
        for user, (ordered, other), hour, real in zip(*pairs, strict=True)
        if real
    ]
    return np.mean(np.log1p(np.exp(-np.array(margins))))
