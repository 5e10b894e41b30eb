"""`submit` on Ray's autoscaler v2, whose fake provider starts each node as local processes. GPUs are only declared."""

import pytest
import yaml
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from ray.autoscaler._private.kuberay.autoscaling_config import _generate_legacy_autoscaling_config_fields

from benchmarks.compose import find_free_ports
from sweeper.engine.autoscaling import GPU_GROUP_LABEL
from sweeper.engine.ray_internals.settings import NORMAL_PRIORITY_ENVIRONMENT
from tests.cluster.cluster_user import TIMEOUT_SECONDS, ClusterUser
from tests.cluster.local_head import list_nodes, start_local_head
from tests.support import wait_until

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

HEAD_NODE, CPU_NODE, GPU_NODE = (0, 0), (1, 0), (1, 1)
TRAINER = """
import os, pathlib, time

def fit(params):
    while not pathlib.Path(os.environ["RELEASE_FILE"]).exists():
        time.sleep(0.5)
        yield {"gpu_count": 0}
    yield {"gpu_count": len(os.environ["CUDA_VISIBLE_DEVICES"])}
"""
SWEEP = {"trainer": "train.py:fit", "metric": "gpu_count", "goal": "max"}


def build_autoscaling_config(gcs_port):
    def build_node_type(max_workers, labels, **resources):
        resources["object_store_memory"] = 10**8
        return {"resources": resources, "labels": labels, "max_workers": max_workers, "node_config": {}}

    # The type "fake_multinode" needs a file of defaults that Ray's wheel lacks, so the class is given by name.
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.{FakeMultiNodeProvider.__name__}"}
    provider["gcs_address"] = f"127.0.0.1:{gcs_port}"
    provider |= dict.fromkeys(("launch_multiple", "disable_node_updaters", "disable_launch_config_check"), True)
    return _generate_legacy_autoscaling_config_fields() | {
        "cluster_name": "test",
        "provider": provider,
        "max_workers": 3,
        "idle_timeout_minutes": 0.5,
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": build_node_type(0, {}, CPU=0),
            "cpu": build_node_type(2, {}, CPU=1),
            "gpu": build_node_type(1, {GPU_GROUP_LABEL: "true"}, CPU=1, GPU=1),
        },
    }


@pytest.fixture(scope="module")
def release_file(tmp_path_factory):
    """The trainer runs until this file exists."""
    return tmp_path_factory.mktemp("autoscaler") / "release"


@pytest.fixture(scope="module")
def autoscaling_head(release_file):
    gcs_port, metrics_port = find_free_ports(2)
    config_file = release_file.with_name("config.yaml")
    config_file.write_text(yaml.safe_dump(build_autoscaling_config(gcs_port)))
    with start_local_head(
        {"port": gcs_port, "num-cpus": 0, "num-gpus": 0, "autoscaling-config": config_file},
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=FAKE_HEAD_NODE_ID,
        AUTOSCALER_UPDATE_INTERVAL_S="2",
        AUTOSCALER_METRIC_PORT=str(metrics_port),
        RELEASE_FILE=str(release_file),
        **NORMAL_PRIORITY_ENVIRONMENT,  # on a busy machine, Ray's workers would miss their start timeout
    ) as head:
        yield head


@pytest.fixture
def user(autoscaling_head, release_file, tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    release_file.unlink(missing_ok=True)
    return ClusterUser(tmp_path, autoscaling_head.address, autoscaling_head.token)


def wait_for_workers(user, *expected_workers):
    expected_nodes = sorted([HEAD_NODE, *expected_workers])
    wait_until(lambda: sorted(list_nodes(user.address, user.token) or ()) == expected_nodes, TIMEOUT_SECONDS)


def count_started_candidates(user, name):
    return sum(candidate["score"] is not None for candidate in user.read_json("results", name)["candidates"])


def test_request_that_no_node_type_satisfies_is_refused(user):
    process = user.submit_sweep(SWEEP | {"resources": {"cpus": 2}}, expected_exit_code=2)
    assert "cpus: 2 per pack, but no node has that" in process.stderr
    assert user.read_json("list") == []
    assert list_nodes(user.address, user.token) == [HEAD_NODE]


def test_cluster_scales_from_zero_to_its_maximum_and_back(user, release_file):
    user.submit_sweep(SWEEP | {"name": "on-cpus", "sweep": {"index": [0, 1, 2, 3]}})
    wait_for_workers(user, CPU_NODE, CPU_NODE)
    wait_until(lambda: count_started_candidates(user, "on-cpus") == 2, TIMEOUT_SECONDS)
    assert GPU_NODE not in list_nodes(user.address, user.token)  # although two candidates are still queued

    user.submit_sweep(SWEEP | {"name": "on-gpu", "resources": {"gpus": 1}})
    wait_for_workers(user, CPU_NODE, CPU_NODE, GPU_NODE)
    release_file.touch()
    for name in ("on-gpu", "on-cpus"):
        user.wait_for_status(name, lambda status: status["state"] == "finished")
    assert user.read_json("results", "on-gpu")["best"]["score"] == 1
    assert [candidate["state"] for candidate in user.read_json("results", "on-cpus")["candidates"]] == ["finished"] * 4
    wait_for_workers(user)
