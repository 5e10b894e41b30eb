"""The count of evaluations of the same test rows in a workspace."""

from sweeper.planning.refinement import build_refined_sweep
from sweeper.report.page import render_report
from sweeper.results.presentation.summary import summarize_winner
from tests.support import run_inline

CONTENT = {"data": "circle", "fixed": {"epochs": 3}, "sweep": {"learning_rate": [0.1, 0.3]}}


def test_each_refinement_counts_as_an_evaluation(tmp_path):
    results = run_inline(CONTENT, tmp_path)
    assert results.to_json()["test_evaluations"] == 1
    assert "Reused" not in dict(summarize_winner(results))
    for expected_count in (2, 3):
        results = run_inline(build_refined_sweep(results, f"refined-{expected_count}", tmp_path)[0], tmp_path)
        assert results.to_json()["test_evaluations"] == expected_count
        assert f"scored {expected_count} times" in dict(summarize_winner(results))["Reused"]
    assert "scored 3 times" in render_report(results)


def test_only_a_new_evaluation_of_the_same_rows_counts(tmp_path):
    contents = [
        CONTENT,
        CONTENT,
        CONTENT | {"sweep": {"learning_rate": [0.2]}},
        CONTENT | {"name": "other-rows", "seed": 1},
        CONTENT | {"name": "no-rows", "data": {"source": "circle", "test": 0}},
    ]
    assert [run_inline(content, tmp_path).test_evaluation_count for content in contents] == [1, 1, 2, 1, None]


def test_tester_evaluations_are_counted(tmp_path):
    (tmp_path / "counted.py").write_text(
        "def train(params):\n    yield {'val_loss': params['x']}\n\n\ndef test(params):\n    return {'loss': 1.0}\n"
    )
    content = {"trainer": "counted.py:train", "tester": "counted.py:test", "metric": "val_loss", "sweep": {"x": [1, 2]}}
    assert [run_inline(content | {"name": name}, tmp_path).test_evaluation_count for name in "ab"] == [1, 2]
