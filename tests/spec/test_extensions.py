"""The parameters that version 0.1.0 lacked: their ids, their dependencies, and who receives them."""

import pytest

from sweeper.errors import InputError
from sweeper.spec.candidates import count_weights, has_epoch_dependent_schedule, hash_candidate
from sweeper.spec.parameters import EXTENSION_NAMES, PARAMETERS
from tests.support import prepare_test_sweep


def prepare_circle(directory=".", **content):
    return prepare_test_sweep({"data": "circle"} | content, directory)


def write_model(directory, arguments):
    (directory / "net.py").write_text(f"def build(in_features, out_features{arguments}): ...\n")
    return "net.py:build"


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_default_values_do_not_change_the_id(optimizer):
    defaults = {name: PARAMETERS[name].default for name in EXTENSION_NAMES}
    defaults["weight_decay"] = 0.01 if optimizer == "adamw" else 0
    (implicit,) = prepare_circle(fixed={"optimizer": optimizer}).proposals
    (explicit,) = prepare_circle(fixed={"optimizer": optimizer} | defaults).proposals
    assert explicit.id == implicit.id
    assert implicit.params.keys() & set(EXTENSION_NAMES) == ({"weight_decay"} if optimizer == "adamw" else set())


@pytest.mark.parametrize(
    ("sweep", "expected_count"),
    [
        ({"optimizer": ["sgd", "adam", "adamw"], "weight_decay": [0, 0.01, 0.1]}, 5),
        ({"optimizer": ["sgd", "adam", "adamw"], "beta2": [0.9, 0.999]}, 5),
        ({"optimizer": ["sgd", "adamw"], "momentum": [0, 0.9]}, 3),
        ({"frequencies": [0, 4], "frequency_scale": [0.1, 1]}, 3),
        ({"class_weight": ["none", 1, 2, "balanced"]}, 3),
    ],
)
def test_values_without_effect_are_one_candidate(sweep, expected_count):
    assert len(prepare_circle(sweep=sweep).proposals) == expected_count


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ({"sweep": {"weight_decay": [0, 0.1]}}, "no effect under optimizer: sgd; set `optimizer: adamw`"),
        ({"sweep": [{"optimizer": "adamw"}, {"beta2": 0.9}]}, "beta2 has no effect under optimizer: sgd"),
        ({"fixed": {"optimizer": "adamw", "momentum": 0.9}}, "momentum has no effect under optimizer: adamw"),
        ({"fixed": {"frequency_scale": 3}}, "set `frequencies` above 0"),
        ({"fixed": {"label_smoothing": 1}}, "of 0 or more and below 1"),
        ({"fixed": {"loss": "huber"}}, "huber requires regression"),
        ({"data": "digits", "fixed": {"shift": 1, "bins": 4}}, "cannot be combined with per-column bins"),
        ({"data": "digits", "fixed": {"bins": 256, "hidden": [20_000]}}, "with embeddings; the limit"),
        ({"fixed": {"optimizer": "adamww", "weight_decay": 0.1}}, r"\A[^\n]*not adamww\Z"),
        ({"folds": 1}, "folds must be greater than or equal to 2"),
        ({"ensemble": True, "trainer": "net.py:build"}, "ensemble requires sweeper's training loop"),
        ({"model": "net.py:build", "fixed": {"bins": 4}}, "bins is not an argument of the model"),
    ],
)
def test_invalid_combination_is_an_error(tmp_path, content, expected_error):
    write_model(tmp_path, "")
    with pytest.raises(InputError, match=expected_error):
        prepare_circle(tmp_path, **content)


@pytest.mark.parametrize("arguments", [", warmup=0, schedule=None, bins=0, weight_decay=0", ", **options"])
def test_constructor_keeps_the_names_that_it_accepts(tmp_path, arguments):
    values = {"warmup": 500, "schedule": "constant", "bins": "many", "weight_decay": 0.01}
    sweep = prepare_circle(tmp_path, model=write_model(tmp_path, arguments), fixed=values)
    (proposal,) = sweep.proposals
    params, user_arguments = sweep.metadata.split_params(proposal.params)
    assert user_arguments == values
    assert not params.keys() & values.keys()
    assert proposal.id == hash_candidate(sweep.metadata.context_hash, proposal.params)
    with pytest.raises(InputError, match="both a parameter of adamw and a keyword"):
        prepare_circle(tmp_path, model="net.py:build", fixed=values | {"optimizer": "adamw"})


def test_training_reads_the_names_that_the_constructor_does_not_accept(tmp_path):
    values = {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "cosine", "warmup": 500}
    sweep = prepare_circle(tmp_path, model=write_model(tmp_path, ", warmup"), fixed=values)
    params, user_arguments = sweep.metadata.split_params(sweep.proposals[0].params)
    assert user_arguments == {"warmup": 500}
    assert (params["weight_decay"], params["learning_rate"]) == (0.1, 0.001)
    assert has_epoch_dependent_schedule(params)
    assert not has_epoch_dependent_schedule(params | {"schedule": "constant"})


def test_count_weights_includes_embeddings():
    assert count_weights(5, [], 1, numeric_feature_count=2, bins=4, frequencies=3) == (5 + 2 * 7 + 1) + 2 * 3 * 3
