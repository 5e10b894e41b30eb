"""The semantics of each training parameter, checked against known values."""

import math
import sys

import numpy as np
import pytest
import torch

from tests.trainers.toy_problems import make_problem
from trainers import random_streams
from trainers.batching import compute_batch_boundaries, shift_images
from trainers.fit_tracker import FitTracker
from trainers.inference import TrainedModel
from trainers.initialization import draw_initial_bias, draw_initial_weight
from trainers.interface import PARAM_DEFAULTS, FitRequest, Problem
from trainers.optimizers import ParameterState, Sgd
from trainers.pack_state import MemberSettings, deserialize_arrays
from trainers.schedule import Schedule


@pytest.mark.parametrize(("name", "degree", "penalty"), [("lambda", 2, 7.5), ("l1", 1, 5.0)])
def test_penalty_equals_documented_value(name, degree, penalty):
    initial_weight = torch.tensor([[[1.0, 2.0], [-3.0, -4.0]]])
    weight, params = initial_weight.clone(), PARAM_DEFAULTS | make_problem().resolve_params(**{name: 0.5})
    optimizer = Sgd([MemberSettings.from_params(params, 10, 0, 0)], weight)
    optimizer.start_block(torch.ones(1, 1), torch.arange(1))
    optimizer.step_(ParameterState(weight, [], True, False), torch.zeros_like(weight), 0)
    gradient = initial_weight - weight
    # Euler: a function that is homogeneous of degree k equals w · ∇ / k.
    assert (initial_weight * gradient).sum() / degree == pytest.approx(penalty)


def make_schedule(step_count, *member_overrides):
    defaults = PARAM_DEFAULTS | {"learning_rate": 2, "lr_decay": 1, "epochs": 3}
    return Schedule([defaults | overrides for overrides in member_overrides], step_count)


def test_learning_rate_decays_once_per_epoch():
    schedule = make_schedule(4, {"learning_rate": 0.5, "lr_decay": 0.5}, {})
    assert schedule.compute_learning_rates(1).tolist() == [[0.5, 2]] * 4
    assert schedule.compute_learning_rates(3).tolist() == [[0.125, 2]] * 4


def test_cosine_schedule_with_warmup_equals_torch_schedulers():
    optimizer, schedulers = torch.optim.SGD([torch.zeros(1)], 2), torch.optim.lr_scheduler
    phases = [schedulers.LinearLR(optimizer, 1 / 6, total_iters=5), schedulers.CosineAnnealingLR(optimizer, 24)]
    scheduler, expected = schedulers.SequentialLR(optimizer, phases, [6]), []
    for _ in range(30):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    schedule = make_schedule(10, {"schedule": "cosine", "warmup": 0.2})
    actual = np.concatenate([schedule.compute_learning_rates(epoch)[:, 0] for epoch in (1, 2, 3)])
    assert actual == pytest.approx(expected)


def test_bootstrap_sample_has_row_count_draws_and_excludes_37_percent():
    counts = random_streams.draw_bootstrap_counts(0, 1, 100_000)
    assert counts.sum() == 100_000
    assert (counts == 0).mean() == pytest.approx(0.368, abs=0.004)
    assert (counts != random_streams.draw_bootstrap_counts(0, 2, 100_000)).any()


@pytest.mark.parametrize(("scheme", "deviation"), [("normal", math.sqrt(501)), ("fan_in", math.sqrt(1.5))])
def test_pre_activation_has_published_standard_deviation(scheme, deviation):
    weights = draw_initial_weight(scheme, (4000, 1000), 0, 0, 0)
    inputs = weights[:, :500].sum(1) + draw_initial_bias("normal", (4000,), 0, 0, 1)
    assert inputs.std() == pytest.approx(deviation, rel=0.04)


@pytest.mark.parametrize(("scheme", "variance"), [("he", 2 / 200), ("xavier", 2 / 800), ("truncated_normal", 0.774)])
def test_initialization_scheme_has_expected_variance(scheme, variance):
    weights = draw_initial_weight(scheme, (600, 200), 0, 0, 0)
    assert weights.var() == pytest.approx(variance, rel=0.02)
    assert abs(weights).max() <= 2


def test_requests_with_equal_network_key_share_members():
    problem = make_problem()
    trainer = problem.make_trainer(
        [FitRequest(problem.resolve_params(bags=bags), 3, network_key=0) for bags in (3, 5, 10)]
    )
    assert trainer.member_count == 10
    unpacked_update = problem.train_configurations([problem.resolve_params(bags=5)])[0]
    assert trainer.train_until_report(lambda: False)[1].curve[-1][1] == pytest.approx(unpacked_update.curve[-1][1])


def test_members_are_removed_when_finished_or_diverged():
    problem = make_problem()
    member_overrides = [{"epochs": 1}, {"epochs": 2, "bags": 2}, {"epochs": 3}, {"learning_rate": 1e300}]
    configurations = [problem.resolve_params(**overrides) for overrides in member_overrides]
    trainer = problem.make_trainer([FitRequest(params, params["epochs"]) for params in configurations])
    member_counts = [trainer.member_count]
    for _ in range(2):
        trainer.train_until_report(lambda: True)
        member_counts.append(trainer.member_count)
    assert member_counts == [5, 3, 1]


def test_out_of_bag_score_uses_only_members_whose_sample_excludes_the_row():
    problem = make_problem()
    params = problem.resolve_params(bags=4, hidden=[])
    (update,) = problem.train_configurations([params])
    weights, (x, y) = deserialize_arrays(update.best_weights), problem.train
    probabilities = torch.tensor(weights["weight0"] @ x.T + weights["bias0"]).softmax(1).numpy()
    out_of_bag_mask = np.stack([random_streams.draw_bootstrap_counts(0, bag, len(y)) == 0 for bag in range(1, 5)])
    is_correct = (probabilities * out_of_bag_mask[:, None]).sum(0).argmax(0) == y
    assert update.summary["metrics"] == {"oob_accuracy": pytest.approx(is_correct[out_of_bag_mask.any(0)].mean())}


def test_score_and_weights_come_from_best_epoch():
    problem = make_problem(class_count=0, row_count=12)
    params = problem.resolve_params(epochs=60, learning_rate=0.03, momentum=0.9, hidden=[30])
    (update,) = problem.train_configurations([params])
    epoch, metrics = min(update.curve, key=lambda point: point[1]["val_rmse"])
    assert epoch < 50
    assert update.best_history[-1][:2] == (epoch, metrics["val_rmse"])
    predicted, _ = TrainedModel(problem.problem, params, {}, update.best_weights).predict(problem.validation[0])
    errors = predicted - (3 * problem.validation[1] + 50)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(metrics["val_rmse"])


def test_early_stopping_counts_from_last_improvement_and_ignores_ties():
    tracker = FitTracker(0, FitRequest({"epochs": 99, "patience": 3}, 99), Problem("val_accuracy", "max"))
    for tracker.epoch, score in enumerate([0.5, 0.7, 0.7, 0.6, 0.7, 0.9], 1):
        tracker.record_metrics({"val_accuracy": score, "val_loss": 1 / tracker.epoch})
        if not tracker.is_active:
            break
    assert (tracker.state, tracker.epoch, tracker.best_history[-1].epoch) == ("finished", 5, 5)


def test_evaluate_every_records_its_multiples_and_last_epoch():
    problem = make_problem()
    sparse_update, dense_update = problem.train_configurations(
        [problem.resolve_params(epochs=7, evaluate_every=3), problem.resolve_params(epochs=7)]
    )
    assert [epoch for epoch, _ in sparse_update.curve] == [3, 6, 7]
    assert sparse_update.curve[1][1] == pytest.approx(dense_update.curve[5][1])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="sweeper needs Python 3.14")
@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize(("trainer_type", "module_factory"), [("mlp", None), ("model", object)])
def test_toy_defaults_equal_resolver_defaults(trainer_type, module_factory, class_count):
    pytest.importorskip("pydantic")
    from sweeper.spec.candidates import CandidateResolver
    from sweeper.spec.trainer_type import TrainerType

    resolver = CandidateResolver("", {}, TrainerType(trainer_type), class_count, 45)
    problem = make_problem(class_count)._replace(module_factory=module_factory)
    for overrides in ({"epochs": 3}, {"epochs": 3, "optimizer": "adam"}):
        assert problem.resolve_params(**overrides) == resolver.resolve(overrides).params
    assert resolver.resolve({"epochs": 30_000}).params["evaluate_every"] == 60


def test_shift_images_applies_per_image_offsets():
    images = torch.zeros(2, 1, 5, 5)
    images[:, 0, 2, 2] = 1
    offsets = torch.tensor([[1, -2], [0, 0]])
    shifted = shift_images(images.flatten(1), offsets, (1, 5, 5)).view(images.shape)
    assert (shift_images(images.flatten(1).numpy(), offsets.numpy(), (1, 5, 5)) == shifted.flatten(1).numpy()).all()
    assert shifted.nonzero().tolist() == [[0, 0, 3, 0], [1, 0, 2, 2]]
    assert set(random_streams.draw_image_shifts(0, 1, 500, 2).flat) == {-2, -1, 0, 1, 2}


def test_shift_affects_training_but_not_validation(backend_name):
    problem = make_problem(feature_count=16, shape=(1, 4, 4))

    def compute_final_loss(shift, learning_rate):
        params = problem.resolve_params(shift=shift, learning_rate=learning_rate)
        (update,) = problem.train_configurations([params], device=backend_name)
        return update.curve[-1][1]["val_loss"]

    assert compute_final_loss(0, 1e-300) == compute_final_loss(1, 1e-300)
    assert compute_final_loss(0, 0.1) != pytest.approx(compute_final_loss(1, 0.1))


def test_single_row_batch_is_merged_only_if_not_allowed():
    assert compute_batch_boundaries(21, 10, allow_single_row=True) == [0, 10, 20, 21]
    assert compute_batch_boundaries(21, 10, allow_single_row=False) == [0, 10, 21]
