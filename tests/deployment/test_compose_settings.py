"""The compose cluster's secrets, without Docker."""

import os
import re
import stat
import subprocess

import pytest
import yaml

from sweeper.tracking.basic_auth import PASSWORD_VARIABLE, USERNAME
from tests.support import REPOSITORY_ROOT

RELEASED_SETTINGS = "RAY_AUTH_TOKEN=1a\nPOSTGRES_PASSWORD=2b\nSWEEPER_WORKER_CPUS=1"


def write_settings(settings_file):
    """Run the make target that writes `settings_file`, with a `docker` that reports 8 cores. Return the content."""
    docker_stub = settings_file.with_name("docker")
    docker_stub.write_text("#!/bin/sh\necho 8")
    docker_stub.chmod(0o700)
    command = ["make", "cluster-env", f"CLUSTER_ENV={settings_file}"]
    environment = {"PATH": f"{settings_file.parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True, check=True)
    assert process.stdout + process.stderr == ""
    assert stat.S_IMODE(settings_file.stat().st_mode) == 0o600
    return settings_file.read_text()


def test_new_settings_file_has_three_distinct_secrets(tmp_path):
    content = write_settings(tmp_path / ".env")
    secrets = dict(re.findall(r"^(\w+)=([0-9a-f]{64})$", content, re.MULTILINE))
    assert secrets.keys() == {"RAY_AUTH_TOKEN", "POSTGRES_PASSWORD", PASSWORD_VARIABLE}
    assert len(set(secrets.values())) == 3
    assert write_settings(tmp_path / ".env") == content


@pytest.mark.parametrize("suffix", ["", "\n", f"\n# {PASSWORD_VARIABLE}=old\n"])
def test_existing_settings_file_gains_only_mlflow_password(tmp_path, suffix):
    (tmp_path / ".env").write_text(RELEASED_SETTINGS + suffix)
    *kept_lines, new_line = write_settings(tmp_path / ".env").splitlines()
    assert kept_lines == (RELEASED_SETTINGS + suffix).splitlines()
    assert re.fullmatch(f"{PASSWORD_VARIABLE}=[0-9a-f]{{64}}", new_line)


def test_mlflow_password_is_required_and_reaches_only_server_and_head():
    services = yaml.safe_load((REPOSITORY_ROOT / "docker/compose.yaml").read_text())["services"]
    assert {name for name, service in services.items() if PASSWORD_VARIABLE in repr(service)} == {"mlflow", "head"}
    assert services["mlflow"]["environment"][PASSWORD_VARIABLE].startswith(f"${{{PASSWORD_VARIABLE}:?")
    assert services["head"]["environment"]["MLFLOW_TRACKING_USERNAME"] == USERNAME

    command = [REPOSITORY_ROOT / "docker/start.sh", *services["mlflow"]["command"][1:]]
    process = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, text=True, timeout=60)
    assert process.returncode
    assert f"{PASSWORD_VARIABLE}: must be set" in process.stderr
