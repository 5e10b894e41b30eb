"""The sweep files under experiments/, and the published figures that they reproduce."""

import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml

from sweeper.spec.json_schema import build_json_schema
from sweeper.spec.loader import load_spec, parse_spec
from sweeper.spec.yaml_document import parse_document
from tests.support import REPOSITORY_ROOT, get_external_data_path, run_inline


@pytest.fixture(scope="module")
def experiments_directory(tmp_path_factory):
    """Return a temporary copy of experiments/, with its data generated."""
    directory = tmp_path_factory.mktemp("copy") / "experiments"
    shutil.copytree(REPOSITORY_ROOT / "experiments", directory, ignore=shutil.ignore_patterns(".*", "data"))
    subprocess.run([sys.executable, directory / "make_data.py"], check=True, timeout=120)
    return directory


def run_experiment(experiments_directory, name, **fixed):
    """Run the sweep file `name` with additional `fixed` parameters, and return its results."""
    content = load_spec(experiments_directory / f"{name}.yaml")[0].to_dict()
    return run_inline(content | {"fixed": content["fixed"] | fixed}, experiments_directory)


@pytest.mark.parametrize("name", sorted(file.name for file in REPOSITORY_ROOT.glob("experiments/*.yaml")))
def test_sweep_file_matches_schema_and_round_trips(experiments_directory, name):
    spec, document = load_spec(experiments_directory / name)
    jsonschema.validate(document.content, build_json_schema())
    dumped = parse_document(yaml.safe_dump(spec.to_dict()), "f")
    assert parse_spec(dumped, experiments_directory, "f").to_dict() == spec.to_dict()


def is_within_three_deviations(accuracy, mean, deviation):
    """Return whether `accuracy`, a fraction, is within three deviations of `mean`, in percent."""
    return abs(100 * accuracy - mean) <= 3 * deviation


@pytest.mark.parametrize(
    ("name", "expected_by_lambda"),
    [
        ("overfitting", {0: (83.8, 0.4), 0.1: (88.3, 0.3)}),
        pytest.param("l2", {0: (95.8, 0.2), 5: (96.4, 0.2)}, marks=pytest.mark.slow),
    ],
)
def test_l2_accuracy_matches_independent_implementation(experiments_directory, name, expected_by_lambda):
    get_external_data_path("mnist")
    scores = {
        candidate.params["lambda"]: candidate.score
        for candidate in run_experiment(experiments_directory, name).candidates
    }
    for strength, expected in expected_by_lambda.items():
        assert is_within_three_deviations(scores[strength], *expected), scores


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_fan_in_initialization_converges_faster_than_normal(experiments_directory):
    get_external_data_path("mnist")
    results = run_experiment(experiments_directory, "initialization")
    candidates_by_init = {
        candidate.params["init"]: candidate for candidate in results.candidates if candidate.params["hidden"] == [30]
    }
    for init, expected_first, expected_best in (
        ("normal", (87.1, 0.6), (96.2, 0.2)),
        ("fan_in", (92.5, 0.2), (96.5, 0.1)),
    ):
        assert is_within_three_deviations(
            results.curve(candidates_by_init[init].id)[0].metrics["val_accuracy"], *expected_first
        )
        assert is_within_three_deviations(candidates_by_init[init].score, *expected_best)


def test_bagging_improves_accuracy_under_label_noise(experiments_directory):
    content = {
        "data": {"source": "data/noisy-digits.npz", "test": 0},
        "fixed": {"epochs": 40, "learning_rate": 0.03, "momentum": 0.9},
        "sweep": {"bags": [1, 10]},
    }
    results = run_inline(content, experiments_directory)
    final_accuracies = {
        candidate.params["bags"]: results.curve(candidate.id)[-1].metrics["val_accuracy"]
        for candidate in results.candidates
    }
    assert final_accuracies[10] > final_accuracies[1] + 0.03


def test_convnet_example_exceeds_90_percent_accuracy(experiments_directory):
    content = load_spec(experiments_directory / "convnet.yaml")[0].to_dict()
    content |= {"data": "digits", "sweep": {"channels": 4, "keep_prob": 0.9}}
    assert run_inline(content, experiments_directory).test["accuracy"] > 0.9


def test_boosting_example_is_ranked_by_custom_metric(experiments_directory):
    content = load_spec(experiments_directory / "boosting.yaml")[0].to_dict() | {
        "sweep": {"shrinkage": [1e-4, 0.1], "depth": 1}
    }
    assert run_inline(content, experiments_directory).best.params["shrinkage"] == 0.1
