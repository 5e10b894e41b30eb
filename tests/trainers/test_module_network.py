"""A user's nn.Module trains in the built-in loop, with and without packing."""

import sys

import pytest
import torch
from torch import nn

from tests.trainers import torch_reference
from tests.trainers.toy_problems import assert_same_curve, make_problem, make_resume_request
from trainers.inference import TrainedModel
from trainers.interface import FitRequest, PackTooLargeError


def build_dense_module(out_features=3):
    return nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, out_features))


def build_batch_norm_module():
    return nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 3))


def build_convolutional_module():
    layers = [
        nn.Conv2d(1, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Dropout2d(0.2),
        nn.Flatten(),
        nn.Linear(16, 3),
    ]
    return nn.Sequential(nn.Unflatten(1, (1, 4, 4)), *layers)


class BranchingModule(nn.Module):
    """Has data-dependent control flow, which vmap rejects, and a frozen and an unused parameter."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 8), nn.Linear(8, 3)
        self.first.bias.requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, x):
        hidden = nn.functional.dropout(self.first(x), 0.2, self.training)
        return self.last(hidden.relu() if hidden.mean().item() > 0 else hidden.tanh())


class TiedWeightModule(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 3)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.last(self.second(self.first(x).tanh()).tanh())


def build_module_with_repeated_child():
    child = nn.Linear(16, 16)
    return nn.Sequential(child, nn.Tanh(), child, nn.Tanh(), nn.Linear(16, 3))


MEMBER_OVERRIDES = [{"lambda": 0.02, "momentum": 0.9}, {"l1": 0.002, "bags": 3}, {"max_norm": 0.5, "lr_decay": 0.7}]


@pytest.mark.usefixtures("optimizer_implementation")
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(
    "module_factory",
    [
        build_dense_module,
        build_batch_norm_module,
        build_convolutional_module,
        BranchingModule,
        TiedWeightModule,
        build_module_with_repeated_child,
    ],
)
def test_module_equals_reference(module_factory, optimizer, device_name):
    problem = make_problem(feature_count=16)._replace(module_factory=module_factory)
    configurations = [
        problem.resolve_params(optimizer=optimizer, batch_size=10, **overrides) for overrides in MEMBER_OVERRIDES
    ]
    try:
        nan_params = configurations[0] | {"init_scale": float("nan")}
        updates = problem.train_configurations([*configurations, nan_params], device=device_name)
        member_limit = None
        assert updates.pop().state == "diverged"
    except PackTooLargeError as error:
        member_limit = error.member_limit
        updates = [problem.train_configurations([params], device=device_name)[0] for params in configurations]
    if device_name == "cpu":  # on a GPU, whether vmap draws the same dropout masks depends on torch's kernels
        assert member_limit == (1 if module_factory in (build_convolutional_module, BranchingModule) else None)
    # Adam amplifies the rounding error in a bias before batch norm, whose true gradient is zero.
    tolerance = (
        1e-7
        if optimizer == "adam" and module_factory in (build_batch_norm_module, build_convolutional_module)
        else 1e-9
    )
    for params, update in zip(configurations, updates, strict=True):
        assert_same_curve(
            update.curve,
            torch_reference.compute_reference_curve(params, *problem[:3], 0, module_factory, device_name),
            tolerance,
        )


@pytest.mark.parametrize("module_factory", [build_dense_module, build_convolutional_module])
def test_module_resumes_with_buffers(module_factory, device_name):
    problem = make_problem(feature_count=16, row_count=41)._replace(module_factory=module_factory)
    params = problem.resolve_params(momentum=0.9, batch_size=10, bags=2)
    (first_update,) = problem.train_requests([FitRequest(params, target_epoch=1)], device=device_name)
    (resumed_update,) = problem.train_requests([make_resume_request(params, first_update)], device=device_name)
    assert_same_curve(
        first_update.curve + resumed_update.curve, problem.train_configurations([params], device=device_name)[0].curve
    )


def test_module_factory_receives_declared_shape_arguments():
    received_arguments = {}

    def build_module(input_shape, out_features, width):
        received_arguments.update(input_shape=input_shape, out_features=out_features, width=width)
        return nn.Sequential(nn.Conv2d(1, width, 2), nn.Flatten(), nn.LazyLinear(out_features))

    problem = make_problem(feature_count=16, shape=(1, 4, 4))._replace(module_factory=build_module)
    assert problem.train_configurations([problem.resolve_params()], arguments={"width": 2})[0].state == "finished"
    assert received_arguments == {"input_shape": (1, 4, 4), "out_features": 3, "width": 2}


def test_wrong_output_shape_raises_with_both_shapes():
    problem = make_problem(feature_count=16)._replace(module_factory=lambda: build_dense_module(5))
    with pytest.raises(ValueError, match=r"shape \(4, 3\), not \(4, 5\)"):
        problem.train_configurations([problem.resolve_params()])


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated eagerly")
def test_constructor_annotation_may_name_a_type_that_is_not_imported():
    class Annotated(nn.Linear):
        def __init__(self, in_features: Undefined, out_features: missing.Size[int]):  # noqa: F821
            super().__init__(in_features, out_features)

    problem = make_problem()._replace(module_factory=Annotated)
    (update,) = problem.train_configurations([params := problem.resolve_params()])
    model = TrainedModel(problem.problem, params, {}, update.best_weights, Annotated)
    assert model.predict(problem.validation[0])[1].shape == (40, 3)


def test_construction_and_inference_leave_global_rng_unchanged():
    def build_module():
        return nn.Sequential(nn.LazyLinear(8), RandomNoise(), nn.Linear(8, 3))

    class RandomNoise(nn.Module):
        def forward(self, x):
            return x + torch.randn_like(x)

    problem = make_problem()._replace(module_factory=build_module)
    (update,) = problem.train_configurations([params := problem.resolve_params(bags=2)])
    predictions = []
    for seed in (1, 2):
        expected_state = torch.manual_seed(seed).get_state()
        model = TrainedModel(problem.problem, params, {}, update.best_weights, build_module)
        predictions.append(model.predict(problem.validation[0])[1].tolist())
        assert torch.equal(torch.get_rng_state(), expected_state)
    assert predictions[0] == predictions[1]
