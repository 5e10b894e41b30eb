"""`compare --address` against a plain `ray start` on loopback."""

import pytest

from tests.cluster.cluster_user import ClusterUser

pytestmark = pytest.mark.extended


def test_submitted_sweeps_compare_on_their_shared_rows(head, tmp_path):
    user = ClusterUser(tmp_path, head.address, head.token)
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{index},{index % 7 + index / 9}\n" for index in range(100)))
    sweep = {"data": {"source": "rows.csv", "target": "y"}, "resources": {"gpus": 0}, "fixed": {"epochs": 2}}
    user.submit_sweep(sweep | {"name": "holdout"}, "--wait")
    user.submit_sweep(sweep | {"name": "folded", "folds": 2}, "--wait")
    (tmp_path / "rows.csv").unlink()
    comparison = user.read_json("compare", "holdout", "folded")
    assert comparison["a"]["score"] == pytest.approx(user.read_json("results", "holdout")["best"]["score"], 1e-4)
    assert comparison["interval"]["low"] < comparison["difference"] < comparison["interval"]["high"]
