import jax
import numpy as np
from scipy.special import expit, softmax

from gloie_jax.baselines.tifu_knn import TifuKnnConfig, user_vectors


def test_tifu_decays_within_and_between_groups(log_of):
    log = log_of([[[0], [1], [2], [3], [4, 0]], [[1]]])
    config = TifuKnnConfig(groups=2, basket_decay=0.5, group_decay=0.1)
    # The groups are baskets 1-2 and 3-5. Each is averaged, and then the two are.
    older, newer = np.array([0.5, 1, 0, 0, 0]) / 2, np.array([1, 0, 0.25, 0.5, 1]) / 3
    want = [(0.1 * older + newer) / 2, [0, 1, 0, 0, 0]]
    np.testing.assert_allclose(user_vectors(log, np.arange(2), config).toarray(), want, rtol=1e-6)


def test_tifu_blends_in_the_nearest_other_users(rig):
    rng = np.random.default_rng(0)
    users = [[rng.choice(12, rng.integers(1, 6), False) for _ in range(4)] for _ in range(30)]
    made = rig("tifu_knn", users, neighbours=3, alpha=0.6)
    own = user_vectors(made.log, np.arange(30), made.model.config).toarray()
    distance = np.linalg.norm(own[:, None] - own, axis=2) + np.diag(np.full(30, np.inf))
    want = 0.6 * own + 0.4 * own[distance.argsort(axis=1)[:, :3]].mean(axis=1)
    np.testing.assert_allclose(made.call("score", range(30)), want, atol=1e-6)


def test_tifu_never_counts_the_user_as_a_neighbour(rig):
    pair = rig("tifu_knn", [[[0]], [[1]]], alpha=0.0)
    np.testing.assert_array_equal(pair.call("score", [0, 1]), [[0, 1], [1, 0]])
    np.testing.assert_array_equal(rig("tifu_knn", [[[0]]], alpha=0.5).call("score", [0]), [[0.5]])


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def gru(p, state, x):
    new, old = np.split(dense(p["Dense_0"], x), 3), np.split(state @ p["recurrent"], 3)
    reset, keep = expit(new[0] + old[0]), expit(new[1] + old[1])
    return keep * state + (1 - keep) * np.tanh(new[2] + reset * old[2])


def sets2sets(p, baskets):
    """One user's prediction, a basket at a time."""
    sets = [p["item_embedding"][basket].mean(axis=0) for basket in baskets]
    states = [np.zeros_like(sets[0])]
    for embedded in sets:
        states.append(gru(p["encoder"], states[-1], embedded))
    joined = np.array([np.append(state, states[-1]) for state in states[1:]])
    attention = softmax(dense(p["energy"], np.tanh(dense(p["alignment"], joined)))[:, 0])
    given = np.maximum(dense(p["combine"], np.append(sets[-1], attention @ states[1:])), 0)
    output = p["item_output"] @ gru(p["decoder"], states[-1], given) + p["item_bias"] + p["bias"]
    gamma = np.bincount(np.concatenate(baskets), minlength=len(output)) / len(baskets)
    alpha = expit(p["item_gate_out"] @ p["item_gate_in"].T @ gamma + p["item_gate_bias"])
    return softmax(output * (1 - alpha * (gamma > 0)) + alpha * gamma)


def test_sets2sets_matches_a_loop_over_baskets_and_item_pairs(rig):
    users = [[[0, 1], [2], [0, 3], [0, 4]], [[4], [1, 2, 4]], [[3], [3], [2]]]
    made = rig("sets2sets", users, dim=4, max_baskets=5)
    weights = 3 / np.array([3, 2, 3, 3, 3])

    def loss(params):
        total = 0
        for *past, target in users:
            o, y = sets2sets(params, past), np.isin(np.arange(5), target)
            total += weights @ (o - y) ** 2 + 10 * np.exp(o[~y][:, None] - o[y]).mean()
        return total / len(users)

    made.check_against(loss)
    params = jax.tree.map(np.float64, made.variables["params"])
    want = [sets2sets(params, baskets) for baskets in users]
    np.testing.assert_allclose(made.call("score", range(3)), want, rtol=1e-4)
