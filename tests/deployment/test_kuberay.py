"""docker/kuberay.yaml against the project, Ray's autoscaler, a Kubernetes API server and KubeRay's CRD."""

import copy
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from sweeper.engine.autoscaling import GPU_GROUP_LABEL
from sweeper.network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT
from tests.deployment.kubernetes_api import start_kubernetes_api
from tests.support import REPOSITORY_ROOT, wait_until

DOCKER_DIRECTORY = REPOSITORY_ROOT / "docker"
DOCKERFILE = (DOCKER_DIRECTORY / "Dockerfile").read_text()
CLAIM, RAY_CLUSTER = yaml.safe_load_all((DOCKER_DIRECTORY / "kuberay.yaml").read_text())
HEAD_GROUP, WORKER_GROUPS = RAY_CLUSTER["spec"]["headGroupSpec"], RAY_CLUSTER["spec"]["workerGroupSpecs"]
GROUPS = [HEAD_GROUP, *WORKER_GROUPS]


def get_container(group):
    (container,) = group["template"]["spec"]["containers"]
    return container


def test_ray_version_is_that_of_image():
    constraints = (REPOSITORY_ROOT / "constraints.txt").read_text().splitlines()
    assert f"ray=={RAY_CLUSTER['spec']['rayVersion']}" in constraints


def test_image_and_head_variables_match_compose():
    head_service = yaml.safe_load((DOCKER_DIRECTORY / "compose.yaml").read_text())["services"]["head"]
    (image,) = {get_container(group)["image"] for group in GROUPS}
    assert head_service["image"] == f"${{SWEEPER_IMAGE:-{image}}}"
    variables = {variable["name"]: variable["value"] for variable in get_container(HEAD_GROUP)["env"]}
    assert variables.items() <= head_service["environment"].items()

    (mount,), (volume,) = get_container(HEAD_GROUP)["volumeMounts"], HEAD_GROUP["template"]["spec"]["volumes"]
    assert mount == {"name": volume["name"], "mountPath": variables["SWEEPER_WORKSPACE"]}
    assert volume["persistentVolumeClaim"]["claimName"] == CLAIM["metadata"]["name"]
    assert not any(get_container(group).keys() & {"env", "envFrom", "volumeMounts"} for group in WORKER_GROUPS)


def test_pods_run_as_image_user_with_outbound_requests_disabled():
    image_variables = {name: value.strip('"') for name, value in re.findall(r"(\w+)=(\S+)", DOCKERFILE)}
    assert TELEMETRY_OPT_OUT_ENVIRONMENT.items() <= image_variables.items()
    (user_id,) = {group["template"]["spec"]["securityContext"]["runAsUser"] for group in GROUPS}
    assert f"--uid {user_id} sweeper" in DOCKERFILE
    assert "/home/sweeper/ray_bootstrap_config.yaml" in DOCKERFILE


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_start_options_probes_and_autoscaler_command_exist_in_ray():
    from ray.dashboard.http_server_agent import PUBLIC_EXACT_PATHS
    from ray.scripts.scripts import cli as ray_cli

    defaults = {
        option: parameter.default for parameter in ray_cli.commands["start"].params for option in parameter.opts
    }
    assert "kuberay-autoscaler" in ray_cli.commands
    for group in GROUPS:
        assert {f"--{name}" for name in group["rayStartParams"]} <= defaults.keys()
        for probe in (get_container(group)[name]["httpGet"] for name in ("readinessProbe", "livenessProbe")):
            assert probe["port"] == defaults["--dashboard-agent-listen-port"]
            assert probe["path"] in PUBLIC_EXACT_PATHS  # a probe has no token


def test_autoscaler_reads_groups_that_scale_from_zero():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    config = _derive_autoscaling_config_from_ray_cr(RAY_CLUSTER | {"metadata": {"name": "a", "namespace": "b"}})
    node_types = {
        name: (node["min_workers"], node["resources"]["CPU"], node["resources"].get("GPU", 0), node["labels"])
        for name, node in config["available_node_types"].items()
    }
    assert node_types == {"headgroup": (0, 0, 0, {}), "cpu": (0, 4, 0, {}), "gpu": (0, 4, 1, {GPU_GROUP_LABEL: "true"})}


def test_head_command_returns_at_once_and_retries_resume(tmp_path):
    """The stand-in for `sweeper` fails until the file `ready` exists, as the real one does until Ray has started."""
    (tmp_path / "sweeper").write_text('#!/bin/sh\ntouch called\ntest -e ready && echo "$1" >arguments')
    (tmp_path / "sweeper").chmod(0o700)
    program, *arguments = get_container(HEAD_GROUP)["command"]
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    try:
        command = [DOCKER_DIRECTORY / f"{program}.sh", *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=60)
        wait_until((tmp_path / "called").exists)
    finally:
        (tmp_path / "ready").touch()
    wait_until(lambda: (tmp_path / "arguments").exists() and (tmp_path / "arguments").read_text() == "resume\n")


@pytest.fixture(scope="module")
def kubernetes_api(tmp_path_factory):
    with start_kubernetes_api(tmp_path_factory.mktemp("kubernetes")) as api:
        yield api


@pytest.mark.extended
def test_api_server_accepts_claim_and_pods_under_restricted_security_policy(kubernetes_api):
    metadata = {"name": "restricted", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    assert kubernetes_api.create_object("/api/v1/namespaces", {"metadata": metadata}, is_dry_run=False) is None
    namespace_path = "/api/v1/namespaces/restricted"
    assert kubernetes_api.create_object(f"{namespace_path}/persistentvolumeclaims", CLAIM) is None
    for group in GROUPS:
        pod = {"metadata": {"name": "node", "labels": group.get("labels")}} | copy.deepcopy(group["template"])
        assert kubernetes_api.create_object(f"{namespace_path}/pods", pod) is None
    pod["spec"]["containers"][0]["imageName"] = "misspelled"
    assert "unknown field" in kubernetes_api.create_object(f"{namespace_path}/pods", pod)


@pytest.mark.extended
@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="needs the path of ray.io_rayclusters.yaml in KUBERAY_CRD")
def test_api_server_accepts_ray_cluster_under_kuberay_crd(kubernetes_api):
    definition = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())
    definitions_path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    assert kubernetes_api.create_object(definitions_path, definition, is_dry_run=False) is None
    path = f"/apis/{RAY_CLUSTER['apiVersion']}/namespaces/default/rayclusters"
    wait_until(lambda: kubernetes_api.is_available(path))
    assert kubernetes_api.create_object(path, RAY_CLUSTER) is None
    misspelled_cluster = RAY_CLUSTER | {"spec": RAY_CLUSTER["spec"] | {"enableAutoscaling": True}}
    assert "unknown field" in kubernetes_api.create_object(path, misspelled_cluster)
