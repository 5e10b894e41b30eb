"""The kernel on shapes that span its tiles, panels and chunks. `test_equality.py` covers the parameters."""

import random

import numpy as np
import pytest

from tests.trainers.toy_problems import assert_same_curve, make_problem, make_resume_request
from trainers import kernel_backend
from trainers.interface import FitRequest
from trainers.kernel import library
from trainers.pack_state import deserialize_arrays
from trainers.pack_trainer import PackTrainer
from trainers.training_data import TrainingData


def draw_random_pack(seed):
    """Return a problem with interleaved dense and sparse columns, and three configurations of one shape."""
    rng = random.Random(seed)
    choose = rng.choice
    feature_count, row_count = choose([1, 9, 33, 70, 150]), choose([3, 41, 270, 530])
    problem = make_problem(choose([0, 2, 7, 19, 37]), feature_count, row_count, choose([1, 1, 0.1]))
    for x, _ in problem[1:3]:
        x[:, 1::2] = x[:, 1::2] > 1
    shared_params = {
        "hidden": [rng.randint(1, choose([20, 70, 170])) for _ in range(choose([0, 1, 2, 3]))],
        "activation": choose(["relu", "sigmoid", "tanh", "gelu", "silu"]),
        "optimizer": choose(["sgd", "adamw"]),
        "batch_size": choose([max(1, row_count // rng.randint(2, 9)), 257, "full"]),
        "bins": choose([0, 0, 3, 40]),
        "frequencies": choose([0, 0, 1, 5]),
    }
    choices = {
        "keep_prob": [1, 0.8],
        "input_keep_prob": [1, 0.9],
        "momentum": [0, 0.9],
        "lambda": [0.01, 0.02],
        "l1": [0, 1e-4],
        "max_norm": [None, 0.9],
        "bags": [1, 2],
        "learning_rate": [0.002],
    }
    samples = [{name: choose(values) for name, values in choices.items()} for _ in range(3)]
    return problem, [problem.resolve_params(**shared_params, **sample) for sample in samples]


def train_to_epoch(problem, configurations, target_epoch, device="kernel"):
    return problem.train_requests([FitRequest(params, target_epoch) for params in configurations], 0, device)


def list_checkpoint_weights(update):
    """Return the weights without the moments, which a member without momentum has only in some packs."""
    return [array.tobytes() for name, array in sorted(deserialize_arrays(update.checkpoint).items()) if "/" not in name]


@pytest.mark.parametrize("seed", range(20))
def test_weights_and_metrics_equal_torch_in_float64(seed):
    problem, configurations = draw_random_pack(seed)
    updates, expected_updates = (train_to_epoch(problem, configurations, 1, device) for device in ("kernel", "cpu"))
    for params, update, expected in zip(configurations, updates, expected_updates, strict=True):
        for name in ("train_loss", "val_loss"):
            assert update.curve[0][1][name] == pytest.approx(expected.curve[0][1][name], rel=1e-4)
        arrays = deserialize_arrays(update.checkpoint)
        for name, expected_array in deserialize_arrays(expected.checkpoint).items():
            if "/" not in name or params["optimizer"] != "sgd" or params["momentum"]:
                assert np.linalg.norm(arrays[name] - expected_array) <= 1e-3 * np.linalg.norm(expected_array), name


@pytest.mark.parametrize("seed", range(30, 38))
def test_weights_are_bit_identical_alone_resumed_and_in_threads(seed):
    problem, configurations = draw_random_pack(seed)
    data = TrainingData(*problem.cast_arrays(np.float32)[:3], None, thread_count=2)
    trainer = PackTrainer(data, 0, [FitRequest(params, 2) for params in configurations])
    for expected in trainer.train_until_report(lambda: False):
        params = configurations[expected.request_index]
        (first,) = train_to_epoch(problem, [params], 1)
        (resumed,) = problem.train_requests([make_resume_request(params, first, 2)], 0, "kernel")
        assert list_checkpoint_weights(resumed) == list_checkpoint_weights(expected)


def test_shifted_images_in_several_blocks_equal_torch(monkeypatch):
    monkeypatch.setattr(kernel_backend, "_SHIFTED_BLOCK_ROWS", 15)
    problem = make_problem(feature_count=40, density=0.2, shape=(2, 4, 5))
    configurations = [problem.resolve_params(shift=1, batch_size=7, keep_prob=0.8, bags=bags) for bags in (1, 2)]
    updates, expected_updates = (train_to_epoch(problem, configurations, 2, device) for device in ("kernel", "cpu"))
    for update, expected in zip(updates, expected_updates, strict=True):
        assert_same_curve(update.curve, expected.curve, 1e-4)


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh", "gelu", "silu"])
@pytest.mark.parametrize("loss", ["cross_entropy", "sigmoid_cross_entropy", "quadratic", "mse"])
def test_nan_input_diverges(activation, loss):
    problem = make_problem()
    problem.train[0][5, 2] = np.nan
    (update,) = train_to_epoch(problem, [problem.resolve_params(activation=activation, loss=loss)], 1)
    assert update.state == "diverged"


def test_denormals_are_not_flushed_after_training():
    problem = make_problem()
    train_to_epoch(problem, [problem.resolve_params()], 1)
    assert (np.full(8, 1e-38, np.float32) / 16).view(np.int32).all()


def test_other_lane_count_gives_the_same_weights(monkeypatch):
    """LLVM splits AVX-512's vectors of 16 lanes on a CPU with 8, so its tiles run anywhere."""
    host = library.get_host_target()
    other_kernel = library.Kernel(library.load_object_code(host._replace(lane_count={8: 16, 16: 8}[host.lane_count])))
    packs = [draw_random_pack(seed) for seed in range(45, 51)]
    expected_updates = [update for pack in packs for update in train_to_epoch(*pack, 1)]
    monkeypatch.setattr(kernel_backend, "load_kernel", lambda: other_kernel)
    updates = [update for pack in packs for update in train_to_epoch(*pack, 1)]
    for update, expected in zip(updates, expected_updates, strict=True):
        arrays = deserialize_arrays(update.checkpoint)
        for name, expected_array in deserialize_arrays(expected.checkpoint).items():
            assert np.linalg.norm(arrays[name] - expected_array) <= 1e-4 * np.linalg.norm(expected_array), name
