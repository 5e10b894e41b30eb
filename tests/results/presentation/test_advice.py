import math
import random

import numpy as np
import pandas as pd
import pytest

from sweeper.results.presentation.summary import summarize_failures, summarize_winner
from sweeper.results.results import Results
from sweeper.store.records import Fit
from tests.results.synthetic import make_trainer_sweep, write_synthetic_journal
from tests.support import InlineRunner, run_inline
from trainers.objective import ScoreRecord

RATE_RANGE = {"min": 1e-4, "max": 1, "scale": "log"}


def draw_noise(params, deviation):
    return random.Random(str(params)).gauss(0, deviation)


def list_significant_parameters(results):
    return [effect.names[0] for effect in results.importance.main_effects if effect.is_significant]


def get_boundaries(results):
    return results.to_json()["advice"]["edges"]


@pytest.mark.parametrize("goal", ["min", "max"])
@pytest.mark.parametrize("search", ["grid", {"method": "random", "candidates": 60}])
def test_importance_finds_significant_parameters(tmp_path, goal, search):
    def compute_curve(params, seed):
        error = (math.log10(params["rate"]) + 2) ** 2 + 1.5 * (params["kind"] == "b") + draw_noise(params, 0.1)
        return [error if goal == "min" else -error]

    sweep = {"idle": [1, 2, 3], "kind": ["a", "b"], "rate": RATE_RANGE}
    results = write_synthetic_journal(make_trainer_sweep(sweep, goal=goal, search=search), tmp_path, compute_curve)
    assert list_significant_parameters(results) == ["rate", "kind"]
    assert results.importance.verdicts["idle"] != "clear"


def test_importance_has_few_false_positives_on_noise(tmp_path):
    content = make_trainer_sweep({"a": [1, 2, 3], "b": [1, 2, 3], "c": [1, 2, 3]})
    significant_by_repeat = [
        list_significant_parameters(
            write_synthetic_journal(
                content, tmp_path, lambda params, seed, repeat=repeat: [draw_noise((params, repeat), 1)]
            )
        )
        for repeat in range(20)
    ]
    assert sum(map(bool, significant_by_repeat)) <= 2


def test_importance_ignores_a_correlated_parameter(tmp_path):
    sweep = {name: {"min": 0, "max": 1} for name in ("causal", "correlated")}
    results = write_synthetic_journal(
        make_trainer_sweep(sweep, search={"method": "tpe", "candidates": 400}),
        tmp_path,
        lambda params, seed: [params["causal"] + draw_noise(params, 0.02)],
        select_proposals=lambda all_proposals: [
            proposal
            for proposal in all_proposals
            if abs(proposal.params["causal"] - proposal.params["correlated"]) < 0.2
        ],
    )
    assert list_significant_parameters(results) == ["causal"]


def test_importance_reports_a_pure_interaction(tmp_path):
    content = make_trainer_sweep({"a": [-1, 1], "b": [-1, 1], "c": [1, 2, 3, 4]})
    results = write_synthetic_journal(
        content, tmp_path, lambda params, seed: [params["a"] * params["b"] + draw_noise(params, 0.05)]
    )
    assert dict(results.advice)["Mattered"].startswith(("a with b", "b with a"))
    assert results.importance.list_parameters("clear") == ["a", "b"]


def test_block_effect_is_attributed_to_selecting_parameter(tmp_path):
    blocks = [{"solver": "a", "x": [1, 2, 3, 4, 5]}, {"solver": "b", "y": [1, 2, 3, 4, 5]}]
    results = write_synthetic_journal(
        make_trainer_sweep(blocks),
        tmp_path,
        lambda params, seed: [(params["solver"] == "a") + draw_noise(params, 0.01)],
    )
    assert list_significant_parameters(results) == ["solver"]


def test_too_few_candidates_show_no_effect(tmp_path):
    content = make_trainer_sweep(dict.fromkeys("abcd", RATE_RANGE), search={"method": "random", "candidates": 6})
    assert (
        "cannot tell for a, b, c and d"
        in dict(write_synthetic_journal(content, tmp_path, lambda params, seed: [params["a"]]).advice)["Mattered"]
    )


def test_importance_compares_pruned_candidates_at_the_same_epoch(tmp_path):
    results = write_synthetic_journal(
        make_trainer_sweep({"causal": [1, 2, 3], "survives": [0, 1], "idle": [1, 2]}),
        tmp_path,
        lambda params, seed: [params["causal"] + 10 * epoch + draw_noise(params, 0.01) for epoch in range(9)],
        prune=lambda params: None if params["survives"] else 3,
    )
    assert list_significant_parameters(results) == ["causal"]
    assert results.importance.verdicts["idle"] == "unknown"
    assert dict(results.advice)["Mattered"].endswith("after 3 epochs, before any was pruned.")


def test_divergence_is_attributed_to_parameter_values(tmp_path):
    content = make_trainer_sweep({"rate": [1, 2, 3, 4], "idle": [1, 2, 3]})
    results = write_synthetic_journal(
        content, tmp_path, lambda params, seed: [math.nan if params["rate"] > 2 else draw_noise(params, 0.01)]
    )
    assert list_significant_parameters(results) == ["rate"]
    assert summarize_failures(results) == [
        ("Diverged", "6 candidates, all with rate of 3 or more: reward was nan at epoch 1")
    ]


def write_score_table(directory, scores, content, **options):
    """Return the results of a grid in which `scores[a][b]` is the score of the values at those indices."""
    (first, first_values), (second, second_values) = content["sweep"].items()

    def compute_curve(params, seed):
        return [scores[first_values.index(params[first])][second_values.index(params[second])]]

    return write_synthetic_journal(content, directory, compute_curve, **options)


@pytest.mark.parametrize("noise", [None, 0.01])
def test_effect_beside_a_dominant_one_is_found(tmp_path, noise):
    """The scores are those of experiments/more-data.yaml."""
    scores = [[0.8556, 0.8834, 0.8921], [0.9203, 0.9498, 0.9521], [0.9632, 0.9742, 0.9747], [0.9827, 0.9855, 0.9866]]
    content = {"data": "digits", "sweep": {"train_size": [100, 200, 400, 800], "shift": [0, 1, 2]}}
    results = write_score_table(tmp_path, scores, content, noise=noise)
    assert list_significant_parameters(results) == ["train_size", "shift"]


def test_large_effect_in_a_small_grid_is_in_the_text_and_the_json(tmp_path):
    scores = [[0.92, 0.931], [0.956, 0.95], [0.972, 0.978], [0.98, 0.975]]
    content = {"data": "digits", "sweep": {"learning_rate": [0.01, 0.03, 0.1, 0.3], "lambda": [0, 1e-4]}}
    advice = write_score_table(tmp_path, scores, content, noise=0.02).to_json()["advice"]
    assert advice["effects"] == {"learning_rate": "clear", "lambda": "unknown"}
    assert advice["importance"]["lambda"] == 0
    assert advice["lines"][0]["text"] == (
        f"learning_rate explains {advice['importance']['learning_rate']:.0%} of the variance in score. "
        "These scores cannot tell for lambda."
    )


def test_random_scores_in_a_small_grid_show_no_effect_and_no_edge(tmp_path):
    content = make_trainer_sweep({"a": [2, 3, 4], "b": [2, 3]})
    advice = write_score_table(tmp_path, [[0.9, 0.6], [0.2, 0.5], [0.4, 0.1]], content).to_json()["advice"]
    assert (advice["importance"], advice["edges"]) == ({"a": 0, "b": 0}, {})


def test_every_swept_parameter_is_named(tmp_path):
    names = [f"p{index}" for index in range(8)]
    results = write_synthetic_journal(
        make_trainer_sweep({name: [-1, 1] for name in names}),
        tmp_path,
        lambda params, seed: [3 * params["p0"] + params["p1"] * params["p2"] + params["p3"] * params["p4"]],
    )
    assert results.importance.list_parameters("negligible") == ["p5", "p6", "p7"]
    assert [name for name in names if name not in dict(results.advice)["Mattered"]] == []


def test_interrupted_sweep_has_no_edges_and_no_findings(tmp_path):
    runner = InlineRunner({"data": "circle", "sweep": {"learning_rate": [0.01, 0.1, 1]}}, tmp_path)
    runner.journal.write_fits(
        Fit(proposal.id, 0, 0, "pending", 1, [ScoreRecord(1, proposal.params["learning_rate"], 1)])
        for proposal in runner.sweep.proposals
    )
    runner.close_worker()
    runner.journal.close()
    results = Results(runner.directory)
    assert results.best.params["learning_rate"] == 1
    assert (results.advice, get_boundaries(results)) == (
        [("Mattered", "These scores cannot tell for learning_rate.")],
        {},
    )


@pytest.mark.parametrize("metric", ["val_accuracy", "val_auc", "val_loss", "val_rmse"])
def test_random_targets_get_only_the_baseline_line(tmp_path, metric):
    values = np.random.default_rng(0).normal(size=(400, 6))
    target = values[:, 0] if metric == "val_rmse" else np.where(values[:, 0] > 0, "a", "b")
    pd.DataFrame(values[:, 1:], columns=list("vwxyz")).assign(target=target).to_csv(tmp_path / "rows.csv", index=False)
    content = {"data": {"source": "rows.csv", "target": "target"}, "metric": metric, "fixed": {"epochs": 10}}
    results = run_inline(content | {"sweep": {"learning_rate": [0.003, 0.01, 0.03], "lambda": [0, 0.1]}}, tmp_path)
    assert [line.topic for line in results.advice] == ["Baseline"]
    assert set(results.importance.verdicts.values()) == {"unknown"}


@pytest.mark.parametrize(
    ("name", "axis", "best_value", "expected_boundary"),
    [
        ("learning_rate", [0.01, 0.1, 1], 1, "highest"),
        ("learning_rate", [0.01, 0.1, 1], 0.01, "lowest"),
        ("learning_rate", [0.01, 0.1, 1], 0.1, None),
        ("keep_prob", [0.5, 1], 1, None),
        ("lambda", [0, 0.1], 0, None),
        ("bags", [1, 5], 1, None),
        ("bags", [1, 5], 5, "highest"),
        ("batch_size", [8, 32, "full"], 32, None),
        ("max_norm", [1, 3, None], 3, None),
        ("hidden", [[], [8], [64]], [64], "highest"),
        ("hidden", [[], [8], [64]], [], None),
        ("activation", ["relu", "tanh"], "tanh", None),
    ],
)
def test_boundary_is_reported_unless_it_is_the_parameter_limit(tmp_path, name, axis, best_value, expected_boundary):
    results = write_synthetic_journal(
        {"data": "circle", "replicates": 2, "sweep": {name: axis}},
        tmp_path,
        lambda params, seed: [params[name] == best_value],
    )
    assert get_boundaries(results).get(name) == expected_boundary
    assert ("Edges" in dict(results.advice)) == bool(expected_boundary)


def test_boundary_includes_values_near_the_end_of_a_continuous_range(tmp_path):
    sweep = {"learning_rate": RATE_RANGE, "keep_prob": {"min": 0.5, "max": 1}}
    content = {"data": "circle", "sweep": sweep, "search": {"method": "random", "candidates": 200}}
    results = write_synthetic_journal(
        content, tmp_path, lambda params, seed: [8 * params["keep_prob"] - math.log10(params["learning_rate"])]
    )
    assert get_boundaries(results) == {"learning_rate": "lowest"}


def test_other_block_extends_range_only_if_it_contains_the_winner(tmp_path):
    blocks = [
        {"optimizer": "adam", "learning_rate": [0.001, 0.01], "lambda": [0.01, 0.1]},
        {"optimizer": "adam", "learning_rate": [0.001, 0.01], "lambda": 0},
        {"optimizer": "sgd", "learning_rate": [0.1, 1], "lambda": [0.01, 0.1]},
    ]

    def compute_curve(params, seed):
        return [(params["optimizer"] == "adam") + (params["learning_rate"] == 0.01) + (params["lambda"] == 0.01)]

    assert get_boundaries(
        write_synthetic_journal({"data": "circle", "replicates": 2, "sweep": blocks}, tmp_path, compute_curve)
    ) == {"learning_rate": "highest"}


def test_advice_reports_winner_no_better_than_baseline(tmp_path):
    results = run_inline({"data": "circle", "fixed": {"init_scale": 0, "epochs": 2}}, tmp_path)
    assert "no better than always answering the commonest class" in dict(results.advice)["Baseline"]


def test_summary_lists_causes_when_all_candidates_fail_or_diverge(tmp_path):
    def compute_curve(params, seed):
        if params["x"] > 1:
            raise ValueError(f"{params['x']} is too deep\nsee the manual")
        return [math.inf]

    results = write_synthetic_journal(make_trainer_sweep({"x": [1, 2, 3]}), tmp_path, compute_curve, state="failed")
    assert summarize_winner(results) == [("No winner", "Every candidate diverged or failed.")]
    failed, diverged = summarize_failures(results)
    assert failed.text.startswith("2 candidates: ValueError: ")
    assert failed.text.endswith("is too deep, or the like")
    assert diverged.text == "1 candidate, with x=1: reward was inf at epoch 1"
    assert results.to_json()["best"] is None
