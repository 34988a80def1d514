"""A quick slice of the benchmark `hard`: no default is wild, or far worse than a constant."""

import pytest

import elmwood
from benchmarks.hard import MODELS
from benchmarks.hard_problems import problem, verdict


@pytest.mark.filterwarnings("ignore:Not seen in training")
@pytest.mark.parametrize("name", MODELS)
def test_a_default_model_is_sound(name):
    for seed in range(24 if name == "ELMRegressor" else 6):
        case = problem(seed)
        found = verdict(getattr(elmwood, name)(random_state=seed), case)
        assert found.is_sound, f"{case.name}: {found}"
