"""How folds, row weights, the target transform and the training recipe appear in results."""

import numpy as np
import pandas as pd

from sweeper.report.page import render_report
from sweeper.results.presentation.json_document import build_json_document
from sweeper.results.presentation.summary import describe_split, summarize_winner
from sweeper.terminal.plan_summary import summarize_sweep
from sweeper.tracking.candidate_run import build_scoring_tags
from tests.results.synthetic import write_synthetic_journal
from tests.support import prepare_test_sweep


def test_every_output_names_the_folds_weight_and_transform(tmp_path):
    values = np.random.default_rng(0).uniform(1, 2, (100, 4))
    pd.DataFrame(values, columns=["a", "b", "mass", "price"]).to_csv(tmp_path / "rows.csv", index=False)
    data = {"source": "rows.csv", "target": "price", "weight": "mass", "target_transform": "log"}
    content = {"data": data, "folds": 4, "fixed": {"bags": 3}}
    results = write_synthetic_journal(content, tmp_path, lambda params, seed: [2.0, 1.0], noise=0.1)
    plan, lines = summarize_sweep(prepare_test_sweep(content, tmp_path)), describe_split(results)
    for text in ("\n".join(plan), "\n".join(line.text for line in lines), render_report(results)):
        for expected in ("out of fold over 4 folds and 80 rows", "Rows are weighted by", "log(price)"):
            assert expected in text
    assert "80 in 4 folds, 20 test" in plan[1]
    assert {line.topic for line in lines} == {"Scoring"}
    assert "out of fold" in summarize_winner(results)[1].text
    assert results.best.cost.network_count == 12
    expected = {"folds": 4, "out_of_fold_rows": 80, "weight": "mass", "target_transform": "log"}
    assert build_json_document(results)["scoring"] == expected
    assert build_scoring_tags(results.metadata) == {f"sweeper.{key}": str(value) for key, value in expected.items()}
