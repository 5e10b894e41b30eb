import numpy as np
import pytest
from scipy import stats

from sweeper.results.analysis.subset_selection import select_best_subset
from sweeper.results.presentation.summary import summarize_winner
from tests.results.simulation import SimulationCase, measure_coverage
from tests.results.synthetic import make_trainer_sweep, write_synthetic_journal
from tests.support import run_inline


def get_summary_line(results, topic):
    return dict(summarize_winner(results)).get(topic, "")


@pytest.mark.parametrize(
    "case",
    [
        SimulationCase(4, 1),
        SimulationCase(30, 1),
        SimulationCase(5, 4),
        SimulationCase(4, 3, has_folds=False),
    ],
    ids=str,
)
def test_tied_set_has_nominal_coverage_among_equal_candidates(case):
    coverage, _, _ = measure_coverage(case, 200)
    assert 0.905 <= coverage <= 0.99  # three standard errors about 95%


@pytest.mark.parametrize("case", [SimulationCase(30, 1, spread=0.1), SimulationCase(30, 5, False, 0.1)], ids=str)
def test_tied_set_covers_true_best_and_excludes_clearly_worse(case):
    coverage, win_rate, worse_rate = measure_coverage(case, 100)
    assert win_rate < 0.9
    assert coverage >= 0.95
    assert worse_rate < 0.01


def test_two_candidates_match_one_sided_paired_t_test():
    rng = np.random.default_rng(0)
    for _ in range(50):
        pair = rng.normal(0, 10, 20) + rng.normal([[0.5], [0]], 1, (2, 20))
        pair = pair[np.argsort(-pair.mean(1))]
        p_value = stats.ttest_rel(*pair, alternative="greater").pvalue
        assert select_best_subset(pair[:, None])[1] == (p_value > 0.05) or 0.04 < p_value < 0.06


def test_critical_value_grows_with_candidate_count():
    samples = np.random.default_rng(0).normal(0, 1, (200, 1, 20))
    samples -= samples.mean(2, keepdims=True)
    samples[0] += 2.2 * (samples[0] - samples[1]).std(ddof=1) / 20**0.5
    assert not select_best_subset(samples[:2])[1]
    assert select_best_subset(samples)[1]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_only_equal_scores_tie_without_noise(scale):
    samples = np.array([3.0, 3, 2])[:, None, None] * np.ones((3, 2, 1)) * scale
    assert select_best_subset(samples).tolist() == [True, True, False]


def test_cheapest_orders_by_bags_then_weights_then_epochs(tmp_path):
    content = {"data": "circle", "sweep": {"bags": [1, 5], "hidden": [[2], [50], [200]], "epochs": [3, 6]}}

    def compute_curve(params, seed):
        return [
            0.5 if params["hidden"] == [2] else 0.9 + 1e-6 * params["bags"] * params["hidden"][0] * params["epochs"]
        ] * params["epochs"]

    results = write_synthetic_journal(content, tmp_path, compute_curve, noise=0.03)
    assert len(results.ties.candidates) == 8
    assert results.best.params["bags"] == 5
    assert results.ties.cheapest.format_label(results.spec.swept_names) == "bags=1 hidden=[50] epochs=3"
    assert "1 network against 5" in get_summary_line(results, "Cheapest")


def test_replicates_give_mean_spread_and_ties_when_minimizing(tmp_path):
    scores = {1: [5.0, 5.2, 4.8], 2: [5.1, 4.9, 5.1], 3: [9.0, 9.1, 8.9]}
    content = make_trainer_sweep({"x": [1, 2, 3]}, replicates=3, goal="min")
    results = write_synthetic_journal(content, tmp_path, lambda params, seed: [scores[params["x"]][seed]])
    assert (results.best.score, results.best.spread) == pytest.approx((5, 0.2))
    assert [candidate.params["x"] for candidate in results.ties.candidates] == [1, 2]
    assert "5.000 ± 0.20" in get_summary_line(results, "Score")
    assert "not that of your validation rows" in get_summary_line(results, "Tied")


def test_user_loop_with_one_seed_has_no_tied_set(tmp_path):
    results = write_synthetic_journal(make_trainer_sweep({"x": [1, 2]}), tmp_path, lambda params, seed: [params["x"]])
    assert results.to_json()["ties"] is None
    assert get_summary_line(results, "Tied").startswith("Not known: one seed")


def test_pruned_candidates_are_not_compared(tmp_path):
    content = {"data": "circle", "sweep": {"momentum": [0, 0.5, 0.9]}}
    results = write_synthetic_journal(
        content,
        tmp_path,
        lambda params, seed: [0.8, 0.81],
        noise=0.1,
        prune=lambda params: params["momentum"] == 0 and 1,
    )
    assert [results.is_tied(candidate) for candidate in results.candidates] == [True, True, None]


def test_finalists_are_compared_on_fresh_seeds_independently_of_test_rows(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    y, documents = (x[:, 0] + rng.normal(0, 0.5, 400) > 0).astype(int), []
    for test_labels in (y[300:], 1 - y[300:]):
        arrays = {"x_train": x[:200], "y_train": y[:200], "x_val": x[200:300], "y_val": y[200:300]}
        np.savez(tmp_path / "rows.npz", **arrays, x_test=x[300:], y_test=test_labels)
        content = "{data: rows.npz, fixed: {epochs: 3}, sweep: {learning_rate: [1e-6, 0.1, 0.2, 0.3]}, finalists: 3}"
        documents.append(run_inline(content, tmp_path).to_json())
    original, flipped = documents
    assert (original["ties"]["compared"], original["ties"]["seeds"], original["ties"]["folds"]) == (3, 4, 20)
    assert original["best"]["test"]["accuracy"] > 0.7 > flipped["best"]["test"]["accuracy"]
    assert all(original[key] == flipped[key] for key in ("ties", "advice", "candidates"))
