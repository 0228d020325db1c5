import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dpvp_jax
from reco_core.errors import UserError
from reco_core.storage.workdir import Workdir
from reco_core.studies import compare

DOCS = Path(__file__).parents[2] / "docs" / "compare.md"


def runs_in(workdir):
    """When each finished run was written."""
    files = workdir.glob("runs/*/*/metrics.json")
    return {
        str(path.parent.relative_to(workdir / "runs")): path.stat().st_mtime_ns for path in files
    }


def metrics_of(workdir, run):
    return json.loads((workdir / "runs" / run / "metrics.json").read_text())


@pytest.fixture(scope="module")
def study(task, baskets, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("study")
    options = {"models": ["dice", "own", "toppop"], "seeds": 3, "sweep": "decay=1,0.1"}
    return compare(task, baskets, workdir=workdir, name="first", **options), workdir, options


def test_results_csv_has_each_models_test_means_over_its_seeds(study):
    _, workdir, _ = study
    table = pd.read_csv(workdir / "results.csv").set_index("model")
    each = [metrics_of(workdir, f"dice/seed{seed}")["test"]["ndcg@10"] for seed in range(3)]
    assert table.index.tolist() == ["dice", "own", "toppop"]
    assert len(set(each)) == 3
    assert table.loc["dice", "ndcg@10"] == pytest.approx(np.mean(each))
    assert table.loc["dice", "ndcg@10_seed_sd"] == pytest.approx(np.std(each, ddof=1))
    assert table.loc["dice", "train_seconds"] > 0
    assert table.loc["own", ["ndcg@10", "settings"]].tolist() == [1, "decay=0.1"]
    assert table.loc["own", "ndcg@10_p"] < 1e-6
    assert table["rival"].tolist()[::2] == ["own", "own"]


def test_counting_models_run_once_and_plain_json_keeps_one_split(study, task):
    _, workdir, _ = study
    counting = ["own/seed0", "own,decay=0.1/seed0", "toppop/seed0"]
    assert runs_in(workdir).keys() == {*counting, "dice/seed0", "dice/seed1", "dice/seed2"}
    splits = [Workdir(workdir / "runs" / run).read(task).recipe.split for run in runs_in(workdir)]
    assert len({tuple(one.test.history.users.ids[one.test.user]) for one in splits}) == 1


def test_a_sample_that_all_models_share_is_told_once(task, baskets):
    said = compare(task, baskets, models=["own", "toppop"], ranked_targets=5).sentences
    assert [one for one in said if "sample" in one] == [
        "The whole-catalogue figures are of a seeded sample of 5 targets."
    ]


def test_another_study_shares_the_finished_runs_and_leaves_the_named_tables(
    study, task, baskets, tmp_path
):
    comparison, original, options = study
    workdir = shutil.copytree(original, tmp_path / "study")
    before = runs_in(workdir)
    (workdir / "runs/dice/seed1/metrics.json").unlink()
    again = compare(task, baskets, workdir=workdir, **options)
    assert again.figures == comparison.figures
    compare(task, baskets, workdir=workdir, models=["toppop", "forgetful"])
    written = {run for run, time in runs_in(workdir).items() if time != before.get(run)}
    assert written == {"dice/seed1", "forgetful/seed0"}
    assert len(pd.read_csv(workdir / "results.csv")) == 2
    assert not (workdir / "sweep.csv").exists()
    assert len(pd.read_csv(workdir / "studies/first/results.csv")) == 3


def test_other_data_splits_and_folders_are_refused(study, task, baskets, tmp_path):
    _, workdir, _ = study
    with pytest.raises(UserError, match="other data, or of another split"):
        compare(task, baskets, workdir=workdir, models=["toppop"], seed=1)
    with pytest.raises(UserError, match=r"run\.json that is not a study's"):
        compare(task, baskets, workdir=workdir / "runs/toppop/seed0", models=["toppop"])
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(UserError, match=r"results\.csv that is not a study's"):
        compare(task, baskets, workdir=tmp_path, models=["toppop"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_sweep_chooses_on_validation_though_test_disagrees(task, tmp_path):
    old, new = [f"old{n}" for n in range(12)], ["new"]

    def users(last):
        return {f"{last[0]}{n}": [old, old, old, new, last] for n in range(5)}

    path = tmp_path / "fixed.json"
    path.write_text(
        json.dumps({"train": users(old[1:]), "validate": users(old), "test": users(new)})
    )
    sweep = compare(task, path, models=["own"], sweep="decay=0.1,1").sweep
    assert sweep["chosen"].tolist() == [False, True]
    assert sweep["ndcg@10"].tolist() == [1, 0]


def test_a_failure_loses_no_other_model_and_is_told_everywhere(task, baskets, tmp_path):
    comparison = compare(task, baskets, workdir=tmp_path, models="dice:broken=true,toppop")
    assert comparison.failures == {"dice (seed 0)": "KeyError: '<b>a bug</b>'"}
    assert pd.read_csv(tmp_path / "results.csv")["model"].tolist() == ["toppop"]
    assert "failed: KeyError: &#39;&lt;b&gt;a bug" in (tmp_path / "report.html").read_text()
    assert r"failed: KeyError: '\<b\>a bug" in (tmp_path / "results.md").read_text()
    with pytest.raises(UserError, match="no model finished"):
        compare(task, baskets, models="dice:broken=true")


def test_text_settings_stay_inside_the_workdir(task, baskets, tmp_path):
    compare(task, baskets, workdir=tmp_path / "study", models=["dice"], label="../../" * 60)
    assert len(runs_in(tmp_path / "study")) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["study"]


def test_init_from_gives_its_own_model_weights_settings_and_a_split(task, baskets, tmp_path):
    first = compare(task, baskets, workdir=tmp_path / "a", models="dice:label=x", seed=5).featured
    start = tmp_path / "a/runs/dice,label=x/seed5"
    second = compare(task, baskets, workdir=tmp_path / "b", models="dice,toppop", init_from=start)
    scores = [run.weights.variables["params"]["item_scores"] for run in (first, second.featured)]
    np.testing.assert_allclose(*scores, atol=0.011)  # One step of Adam at 0.01.
    assert any(run.startswith("dice,label=x,init_from=") for run in runs_in(tmp_path / "b"))
    assert "toppop/seed0" in runs_in(tmp_path / "b")


def test_without_test_days_no_figure_passes_for_a_test_figure(town):
    table = dpvp_jax.StoreRecommender.compare(town, models=["history"], test_days=0).table
    assert "valid_ndcg@10" in table and "ndcg@10" not in table


@pytest.fixture
def own_models(monkeypatch):
    """A plugin's models are gone after the test."""
    monkeypatch.setattr(dpvp_jax.MODELS, "_entries", dict(dpvp_jax.MODELS._entries))


def test_the_documented_model_joins_a_study_from_one_file(shell, town, own_models):
    Path("mf.py").write_text(re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.S)[0])
    town.to_csv("town.csv", index=False)
    flags = "--plugin=mf.py", "--data=town.csv", "--workdir=study", "--seeds=2", "--epochs=30"
    shown = shell("dpvp", "compare", *flags, "--models=mf:dim=8,history", "--sweep=spread=0,0.1")
    table = pd.read_csv("study/results.csv").set_index("model")
    assert table.loc["mf", "settings"] == "dim=8 epochs=30"  # From zeros, it learns nothing.
    assert table.loc["mf", "auc"] - table.loc["mf", "auc_interval"] > 0.5
    assert re.search(rf"^mf +{table.loc['mf', 'hit@10']:.4f}", shown, re.M)
    workdir = Path("study")
    assert "mf,dim=8,epochs=30,spread=0.0/seed1" not in runs_in(workdir)
    for seed in (0, 1):
        beside = metrics_of(workdir, f"mf,dim=8,epochs=30/seed{seed}")["baselines"]["history"]
        assert beside["test"] == metrics_of(workdir, f"history/seed{seed}")["test"]
    periods = pd.read_csv("study/periods.csv").query("model == 'mf'")
    overall = np.average(periods["ndcg@10"], weights=periods["targets"])
    assert overall == pytest.approx(table.loc["mf", "ndcg@10"])


def test_the_command_ends_in_an_error_after_printing_the_others(shell, town, capsys):
    town.to_csv("town.csv", index=False)
    models = "--models=ease:max_stores=2,history"
    with pytest.raises(UserError, match=r"ease \(seed 0\) failed"):
        shell("dpvp", "compare", "--data=town.csv", "--workdir=study", models)
    assert re.search(r"^history +0\.\d{4}", capsys.readouterr().out, re.M)
