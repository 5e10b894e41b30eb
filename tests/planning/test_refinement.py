"""The refined sweep that follows from a sweep's results."""

import math
import random

import pytest

from sweeper.errors import InputError
from sweeper.planning.refinement import build_refined_sweep, get_refined_name
from sweeper.planning.sweep_template import write_sweep_template
from sweeper.spec.loader import load_spec
from sweeper.spec.search_space import contains_point, count_grid_points, find_block_index
from sweeper.spec.yaml_document import parse_document
from sweeper.spec.yaml_writer import dump_sweep_yaml
from sweeper.store.evaluation_records import EnsembleMember
from sweeper.store.records import FitKey
from tests.results.synthetic import make_trainer_sweep, write_synthetic_journal
from tests.support import prepare_test_sweep, run_cli, run_inline


def build_refined_spec(results, directory):
    return prepare_test_sweep(build_refined_sweep(results, "next", directory)[0], directory).metadata.spec


def test_refinement_narrows_axes_extends_boundaries_and_fixes_negligible_parameters(tmp_path):
    sweep = {
        "learning_rate": [0.01, 0.1, 1],
        "lambda": [1e-4, 1e-3, 1e-2],
        "momentum": [0.5, 0.9],
        "init_scale": [0.5, 1, 2],
        "activation": ["relu", "tanh"],
    }

    def generate_curve(params, seed):
        score = (
            (params["learning_rate"] == 0.1)
            + 100 * params["lambda"]
            + 2 * params["momentum"]
            + (params["activation"] == "tanh")
        )
        return [(score + 0.001 * (params["init_scale"] == 1) + epoch) / 10 for epoch in range(5)]

    spec = build_refined_spec(
        write_synthetic_journal({"data": "circle", "fixed": {"epochs": 5}, "sweep": sweep}, tmp_path, generate_curve),
        tmp_path,
    )
    assert spec.blocks == [
        {"learning_rate": [0.032, 0.1, 0.32], "lambda": [0.0032, 0.01, 0.1], "momentum": [0.7, 0.9, 0.95]}
    ]
    assert spec.fixed == {"epochs": 10, "init_scale": 1, "activation": "tanh"}
    assert spec.finalists == 5


def test_refinement_keeps_every_value_and_block_if_the_scores_cannot_tell(tmp_path):
    blocks = [{"solver": ["a", "b"], "x": [2, 3, 4]}, {"solver": ["c"], "y": [2, 3]}]
    results = write_synthetic_journal(
        make_trainer_sweep(blocks), tmp_path, lambda params, seed: [random.Random(str(params)).random()]
    )
    spec = build_refined_spec(results, tmp_path)
    assert sorted(spec.blocks, key=str) == blocks
    assert spec.replicates == 3


def test_refinement_drops_only_clearly_worse_categories(tmp_path):
    content = make_trainer_sweep({"kind": ["a", "b", "c"], "x": ["u", "v", "w"]}, replicates=3)
    results = write_synthetic_journal(
        content,
        tmp_path,
        lambda params, seed: [random.Random(f"{params}{seed}").gauss(20 - 5 * (params["kind"] == "c"), 1)],
    )
    assert build_refined_spec(results, tmp_path).blocks == [{"kind": ["a", "b"], "x": ["u", "v", "w"]}]


def test_continuous_range_is_halved_around_the_winner(tmp_path):
    content = make_trainer_sweep(
        {"rate": {"min": 1e-4, "max": 1, "scale": "log"}}, search={"method": "random", "candidates": 50}
    )
    results = write_synthetic_journal(content, tmp_path, lambda params, seed: [params["rate"]])
    spec, best = build_refined_spec(results, tmp_path), results.best.params["rate"]
    axis = spec.blocks[0]["rate"]
    assert (axis.min, axis.max) == pytest.approx((best / 10, best * 10), rel=0.05)
    assert (axis.scale, spec.search) == ("log", results.spec.search)


AXES = {
    "learning_rate": [[0.1, 0.2], {"min": 1e-5, "max": 1, "scale": "log"}, {"min": 0.001, "max": 1}],
    "keep_prob": [[0.01, 0.5], [0.5, 0.999], {"min": 0.1, "max": 1}],
    "momentum": [[0, 0.9], [0.99, 0.9999], {"min": 0, "max": 1}],
    "lambda": [[0, 1e-9], [0, 1, 1e12], {"min": 1e-6, "max": 1e-2, "scale": "log", "count": 3}],
    "bags": [[2, 3], [1, 900], {"min": 1, "max": 10}],
    "batch_size": [[1, 2], [16, "full"], {"min": 2, "max": 1000, "scale": "log"}],
    "hidden": [[[1], [2]], [[], [8, 8]], [[4], [2, 2], [16]]],
    "bias_init": [[0, 0.1, 1], [-1, 0], [0, 1, "normal"]],
    "max_norm": [[1, 2, None]],
    "optimizer": [["sgd", "adam"]],
    "epochs": [[2, 6]],
    "bins": [[0, 16, 256], [0, 1]],
    "label_smoothing": [[0, 0.9], {"min": 0, "max": 0.999}],
    "warmup": [[0, 1]],
    "class_weight": [[None, "balanced"], [2, 5]],
}


@pytest.mark.parametrize("seed", range(40))
def test_refined_sweep_is_valid_and_contains_the_winner(tmp_path, seed):
    random_generator = random.Random(seed)
    blocks = [
        {
            name: random_generator.choice(AXES[name])
            for name in random_generator.sample(sorted(AXES), random_generator.randint(1, 3))
        }
        for _ in range(random_generator.randint(1, 2))
    ]
    search = random_generator.choice(["grid", {"method": "random", "candidates": 12}])
    content = {"data": "circle", "sweep": blocks, "search": search, "halving": random_generator.random() < 0.3}

    def generate_curve(params, seed):
        return [
            {"val_accuracy": random_generator.random(), "val_loss": random_generator.random(), "train_loss": 1 / epoch}
            for epoch in (1, 2, 3)
        ]

    results = write_synthetic_journal(content, tmp_path, generate_curve, noise=0.1)
    spec = build_refined_spec(results, tmp_path)
    for name, axis in spec.blocks[0].items():
        best = results.search_points[results.best.id].get(name, results.best.params[name])
        assert best in axis if isinstance(axis, list) else axis.min <= best <= axis.max
    assert spec.halving == results.spec.halving


def test_overfitting_under_adamw_sweeps_weight_decay(tmp_path):
    content = {"data": "circle", "fixed": {"optimizer": "adamw"}, "sweep": {"learning_rate": [0.01, 0.1]}}

    def generate_curve(params, seed):
        return [{"val_accuracy": 0.9 / epoch, "val_loss": epoch, "train_loss": 1 / epoch} for epoch in range(1, 11)]

    spec = build_refined_spec(write_synthetic_journal(content, tmp_path, generate_curve), tmp_path)
    assert spec.blocks[0]["weight_decay"] == [0.01, 0.1, 1]
    assert "lambda" not in spec.blocks[0]


def test_parameter_without_effect_on_the_winner_is_removed(tmp_path):
    sweep = {"optimizer": ["sgd", "adamw"], "learning_rate": [0.01, 0.1]}
    content = {"data": "circle", "replicates": 2, "fixed": {"weight_decay": 0.3}, "sweep": sweep}
    results = write_synthetic_journal(
        content, tmp_path, lambda params, seed: [(params["optimizer"] == "sgd") / 2 + params["learning_rate"]]
    )
    assert build_refined_spec(results, tmp_path).fixed == {"optimizer": "sgd"}


def test_refined_template_keeps_each_block_of_the_ensemble(tmp_path):
    template = write_sweep_template("circle", None, tmp_path / "circle.yaml").read_text()
    overrides = ["epochs=1", "folds=2"]
    results = run_inline(prepare_test_sweep(template, tmp_path, overrides), tmp_path)
    points = [results.search_points[candidate.id] for candidate in results.candidates]
    block_indices = [find_block_index(results.spec.blocks, point) for point in points]
    other_index = next(index for index, block_index in enumerate(block_indices) if block_index != block_indices[0])
    members = [EnsembleMember(key=FitKey(results.candidates[index].id, 0), weight=0.5) for index in (other_index, 0)]
    results.ensemble = results.ensemble.model_copy(update={"members": members})

    spec = build_refined_spec(results, tmp_path)
    assert (spec.folds, spec.ensemble, spec.finalists, spec.search) == (2, True, None, results.spec.search)
    for block, index in zip(spec.blocks, (0, other_index), strict=True):
        assert contains_point(block, points[index])
    assert count_grid_points(spec.blocks[0]) + count_grid_points(spec.blocks[1]) > 2


def test_dump_sweep_yaml_round_trips_strings():
    texts = ["1e-4", "007", "true", "Null", "no", "", "~", "a: b", "a:", "#x", "é\n\u2028", "0,1", "./x.csv"]
    content = {"name": "2024", "sweep": [{text or "x": [text, 1e-7, None, {"min": text}]} for text in texts]}
    assert parse_document(dump_sweep_yaml(content), "test").content == content


def test_get_refined_name_increments_the_suffix():
    assert [get_refined_name(name) for name in ("a", "a-refined", "a-refined-2")] == [
        "a-refined",
        "a-refined-2",
        "a-refined-3",
    ]


def test_refinement_without_a_winner_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="Every candidate diverged"):
        build_refined_sweep(
            write_synthetic_journal(make_trainer_sweep({"x": [1, 2]}), tmp_path, lambda params, seed: [math.nan]),
            "next",
            tmp_path,
        )


def test_refine_command_rebases_paths_and_overwrites_only_with_force(tmp_path):
    project_directory, output_path = tmp_path / "project", tmp_path / "my-sweep-refined.yaml"
    (project_directory / "data").mkdir(parents=True)
    (project_directory / "data/rows.csv").write_text(
        "x,y\n" + "".join(f"{index % 17},{'ab'[index % 17 > 8]}\n" for index in range(60))
    )
    (project_directory / "notes.txt").write_text("read by the loop")
    (project_directory / "refine_trainer.py").write_text("def train(params):\n    yield {'reward': params['x']}\n")
    settings = {
        "trainer": "refine_trainer.py:train",
        "files": ["notes.txt"],
        "data": {"source": "data/rows.csv", "target": "y"},
    }
    run_inline(make_trainer_sweep({"x": [2, 4]}, name="../my sweep", replicates=2, **settings), project_directory)
    command = ["refine", "../my sweep", "--workspace", project_directory / ".sweeper"]

    output_path.write_text("existing content")
    assert "--force" in run_cli(*command, cwd=tmp_path, expected_exit_code=2).stderr
    assert output_path.read_text() == "existing content"
    run_cli(*command, "--force", cwd=tmp_path)
    spec = load_spec(output_path)[0]
    assert (spec.data.source, spec.trainer) == ("project/data/rows.csv", "project/refine_trainer.py:train")
    assert run_inline(output_path.read_text(), tmp_path).best.params == {"x": 8}
