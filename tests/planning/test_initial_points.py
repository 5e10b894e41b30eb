"""`search.initial`: its validation, and its position in each search."""

import pytest

from sweeper.errors import InputError
from tests.support import InlineRunner, prepare_test_sweep

SPACE = {"learning_rate": {"min": 0.01, "max": 1, "scale": "log"}, "hidden": [[4], [6, 6]]}
POINT = {"learning_rate": 0.02, "hidden": [6, 6]}


def build_sweep(search, sweep=SPACE):
    return {"data": "circle", "search": search, "fixed": {"epochs": 1}, "sweep": sweep}


@pytest.mark.parametrize(("search", "expected_count"), [({}, 11), ({"method": "random"}, 9), ({"method": "tpe"}, 9)])
def test_initial_point_is_proposed_and_trained_first(tmp_path, search, expected_count):
    runner = InlineRunner(build_sweep(search | {"initial": [POINT]} | ({"candidates": 9} if search else {})), tmp_path)
    results = runner.finish_sweep()
    assert len(results.candidates) == expected_count
    (request,) = runner.train_jobs[0].fit_requests
    assert results.search_points[request.candidate_id] == POINT


def test_omitted_parameter_takes_each_grid_value_or_a_random_one():
    grid = prepare_test_sweep(build_sweep({"initial": [{"learning_rate": 0.02}]})).proposals
    assert [proposal.point for proposal in grid[:2]] == [POINT | {"hidden": [4]}, POINT]
    search = {"method": "random", "candidates": 3}
    first, *others = prepare_test_sweep(build_sweep(search | {"initial": [{"hidden": 4}]})).proposals
    assert first.point["hidden"] == [4]
    assert others == prepare_test_sweep(build_sweep(search)).proposals[:2]


def test_adding_an_initial_point_trains_only_that_point(tmp_path):
    InlineRunner(build_sweep({}), tmp_path).finish_sweep()
    runner = InlineRunner(build_sweep({"initial": [POINT, POINT | {"learning_rate": 1}]}), tmp_path)
    assert len(runner.finish_sweep().candidates) == 11
    assert [len(job.fit_requests) for job in runner.train_jobs] == [1]


@pytest.mark.parametrize(
    ("search", "expected_error"),
    [
        ({"initial": [{"learning_rat": 0.1}]}, "search.initial.learning_rat is not under sweep.*learning_rate"),
        ({"initial": [{"epochs": 3}]}, "is under fixed"),
        ({"initial": [{"learning_rate": 2}]}, "is 2.0, which sweep.learning_rate does not contain"),
        ({"initial": [{"hidden": [5]}]}, "sweep.hidden does not contain"),
        ({"initial": [{"learning_rate": "fast"}]}, "not fast"),
        ({"initial": [3]}, "search.initial must be a valid dictionary"),
        ({"method": "tpe", "candidates": 1, "initial": [POINT, POINT]}, "has 2 entries, but search.candidates is 1"),
    ],
)
def test_invalid_initial_point_is_an_error(search, expected_error):
    with pytest.raises(InputError, match=expected_error):
        prepare_test_sweep(build_sweep(search))


def test_initial_point_must_lie_in_one_block():
    blocks = [{"hidden": [[4]], "momentum": [0]}, {"hidden": [[6]], "momentum": [0.9]}]
    with pytest.raises(InputError, match="combines values of different blocks"):
        prepare_test_sweep(build_sweep({"initial": [{"hidden": [4], "momentum": 0.9}]}, blocks))
