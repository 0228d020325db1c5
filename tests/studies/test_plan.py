import pytest

from reco_core.errors import UserError
from reco_core.studies import compare
from reco_core.studies.plan import plan


def settings_of(entries):
    return {entry.label: [trial.settings for trial in entry.trials] for entry in entries}


def test_a_setting_goes_to_the_models_that_have_it_and_have_not_fixed_it(task):
    models = ["own", "own:decay=0.9", "forgetful", "toppop", "dice"]
    assert settings_of(plan(task, models, {"decay": 0.5, "epochs": 3}, None)) == {
        "own": [{"decay": 0.5}],
        "own:decay=0.9": [{"decay": 0.9}],
        "forgetful": [{}],
        "toppop": [{}],
        "dice": [{"epochs": 3}],
    }


@pytest.mark.parametrize(
    "sweep",
    [
        " epochs = 1, 2, 2,; broken=false,true; decay=1,.5;",
        {"epochs": range(1, 3), "broken": (False, True), "decay": [1, 0.5]},
    ],
)
def test_each_model_sweeps_the_grid_of_its_own_settings(task, sweep):
    assert settings_of(plan(task, ["dice", "own", "toppop"], {}, sweep)) == {
        "dice": [{}, {"broken": True}, {"epochs": 2}, {"broken": True, "epochs": 2}],
        "own": [{}, {"decay": 0.5}],
        "toppop": [{}],
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"models": "own,dise"}, "there is no model 'dise'"),
        ({"models": "own,own"}, "names own twice"),
        ({"models": ","}, "names no model"),
        ({"models": "own", "model": "dice"}, "both given"),
        ({"models": "own:decay"}, "write model:setting=value"),
        ({"models": "own:decay=high"}, "--decay='high' is not allowed; give a number"),
        ({"models": "own,dice:decay=1"}, "not a setting of --model=dice"),
        ({"models": "own,dice", "decey": 1}, "not a setting of own or dice; did you mean decay"),
        ({"models": "forgetful", "decay": 1}, "fixed by every model"),
        ({"models": "own", "epochs": 0}, "give at least 1"),
        ({"sweep": "epochs=1,0"}, "give at least 1"),
        ({"sweep": "epochs=1,2.5"}, "give a whole number"),
        ({"sweep": "epochs=1,2,decay=1"}, "cannot be read"),
        ({"sweep": "epochs=1;epochs=2"}, "gives epochs twice"),
        ({"sweep": {"epochs": 3}}, "no list of values"),
        ({"sweep": "epochs=1,2", "epochs": 3}, "both set and swept"),
        ({"seeds": 0}, "give at least 1"),
        ({"metric": "hit@10"}, "choose one of recall@10"),
        ({"name": "../up"}, "cannot name a folder"),
    ],
)
def test_a_mistake_is_refused_before_the_data_are_read(task, tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        compare(task, tmp_path / "missing.json", workdir=tmp_path / "study", **flags)
    assert not list(tmp_path.iterdir())
