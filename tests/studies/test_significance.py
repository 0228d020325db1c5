import numpy as np
import pytest
import scipy.stats

from reco_core.studies.significance import against_best, holm, paired_test


def test_one_target_a_user_is_the_textbook_paired_t_test():
    ours, theirs = np.random.default_rng(0).random((2, 1, 30))
    expected = scipy.stats.ttest_rel(ours[0], theirs[0])
    got = paired_test(ours, theirs, np.arange(30))
    assert got.p == pytest.approx(expected.pvalue)
    bounds = got.mean - got.interval, got.mean + got.interval
    assert bounds == pytest.approx(tuple(expected.confidence_interval()))


def test_copies_of_a_users_target_and_copies_of_a_seed_add_no_evidence():
    ours, theirs = np.random.default_rng(1).random((2, 1, 20))
    once = paired_test(ours, theirs, np.arange(20))
    again = paired_test(np.tile(ours, (3, 5)), np.tile(theirs, 5), np.tile(np.arange(20), 5))
    assert again[:3] == pytest.approx(once[:3])


def test_only_targets_that_both_measured_with_one_seed_count():
    ours = np.array([[1, np.nan, 1, 0.5], [0, 9, np.nan, 0.5]])
    theirs = np.array([[0, 9, 0, np.nan], [0, np.nan, 9, np.nan]])
    got = paired_test(ours, theirs, np.arange(4))
    assert (got.mean, got.targets) == ((0.5 + 1) / 2, 2)


@pytest.mark.parametrize("users", [[0, 1, 2], [0, 0, 0]])
def test_identical_models_are_not_told_apart(users):
    same = np.array([[0.0, 1.0, 0.5]])
    assert paired_test(same, same, np.array(users)).p == 1


def test_holm_steps_down_and_stops_at_one():
    np.testing.assert_allclose(holm([0.6, 0.01, 0.011, 0.7]), [1, 4 * 0.01, 4 * 0.01, 1])


def test_each_model_meets_the_best_of_the_others_and_the_top_pair_counts_once():
    rng = np.random.default_rng(2)
    lifts = {"low": 0, "top": 0.5, "next": 0.2}
    outcomes = {name: lift + rng.random((1, 40)) for name, lift in lifts.items()}
    verdicts = against_best({k: v.mean() for k, v in outcomes.items()}, outcomes, np.arange(40))
    assert {k: v.rival for k, v in verdicts.items()} == {"top": "next", "next": "top", "low": "top"}
    assert verdicts["top"].difference.mean == -verdicts["next"].difference.mean > 0
    assert verdicts["low"].p == 2 * verdicts["low"].difference.p
    assert verdicts["top"].p == verdicts["next"].difference.p
