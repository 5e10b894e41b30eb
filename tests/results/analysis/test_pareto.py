import random

import pytest

from tests.results.synthetic import write_synthetic_journal

SWEEP = {"hidden": [[4], [8], [16], [32]], "bags": [1, 2], "lambda": [0, 0.1]}


@pytest.mark.parametrize("seed", range(4))
def test_front_is_the_undominated_finished_candidates(tmp_path, seed):
    rng, (metric, sign) = random.Random(seed), [("val_accuracy", 1), ("val_loss", -1)][seed % 2]
    results = write_synthetic_journal(
        {"data": "circle", "metric": metric, "sweep": SWEEP, "replicates": 2},
        tmp_path,
        lambda params, seed: [rng.randint(1, 6) / 8] * 2,
        noise=0.01,
        prune=lambda params: rng.random() < 0.3 and 1,
    )
    finished = [candidate for candidate in results.candidates if candidate.state == "finished"]
    for cost_name, front in results.to_json()["pareto"].items():
        points = {
            (each.cost.weight_count if cost_name == "weights" else each.fits[0].training_seconds, each.score)
            for each in finished
        }
        expected = [
            (cost, score)
            for cost, score in sorted(points)
            if not any(other[0] <= cost and sign * other[1] >= sign * score for other in points - {(cost, score)})
        ]
        assert [(entry[cost_name], entry["score"]) for entry in front] == expected


def test_front_compares_finalists_on_the_first_seed(tmp_path):
    content = {"data": "circle", "sweep": {"hidden": [[4], [8]]}, "finalists": 2}
    results = write_synthetic_journal(
        content, tmp_path, lambda params, seed: [0.1 if seed else params["hidden"][0] / 10], noise=0.01
    )
    assert [(entry["weights"], entry["score"]) for entry in results.to_json()["pareto"]["weights"]] == [
        (4, 0.4),
        (8, 0.8),
    ]
