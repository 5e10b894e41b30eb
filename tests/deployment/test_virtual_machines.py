"""The VM and TLS proxy recipes, as docs/deployment.md gives them, on five hosts in namespaces."""

import json
import re
import secrets
import shutil

import pytest
import yaml

from tests.deployment.namespace_hosts import start_hosts
from tests.support import REPOSITORY_ROOT, wait_until
from tests.test_docs import read_code_blocks

pytestmark = [
    pytest.mark.extended,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not all(map(shutil.which, ("sshd", "nginx"))), reason="needs sshd and nginx on PATH"),
]

PAGE = REPOSITORY_ROOT / "docs/deployment.md"
ADDRESSES = {"head": "10.0.0.1", "a": "10.0.0.2", "b": "10.0.0.3", "mlflow": "10.0.0.9", "client": "10.0.0.20"}
TIMEOUT_SECONDS = 400
TRAINER = """
import os, pathlib, time

def fit(params):
    yield {"loss": 9}
    while not os.path.exists("/srv/release"):
        pathlib.Path("/srv/training").touch()
        time.sleep(1)
        yield {"loss": 9}
    yield {"loss": params["x"] + ("MLFLOW_TRACKING_PASSWORD" in os.environ)}
"""
SWEEP = {"name": "on-vms", "trainer": "train.py:fit", "metric": "loss", "goal": "min", "sweep": {"x": [1, 2]}}
PRINT_LOSSES = """
export MLFLOW_TRACKING_URI=https://mlflow.example.com MLFLOW_DISABLE_TELEMETRY=true REQUESTS_CA_BUNDLE=team.crt
export MLFLOW_TRACKING_USERNAME=sweeper MLFLOW_TRACKING_PASSWORD=$(cat ~/.mlflow-password)
python -c 'import mlflow; print(sorted(mlflow.search_runs(experiment_names=["on-vms"])["metrics.best_loss"].dropna()))'
"""


def read_recipe(*hosts):
    """Return the commands under each comment `# on HOST`."""
    paragraphs = [paragraph for block in read_code_blocks(PAGE, "sh") for paragraph in block.split("\n\n")]
    return "\n".join(next(text for text in paragraphs if text.startswith(f"# on {host}")) for host in hosts)


def write_secrets(hosts):
    token, password = secrets.token_hex(), secrets.token_hex()
    for name in ("head", "a", "b", "client"):
        (hosts[name].home / ".ray").mkdir()
        (hosts[name].home / ".ray/auth_token").write_text(f"{token}\n")
    for name in ("head", "mlflow", "client"):
        (hosts[name].home / ".mlflow-password").write_text(f"{password}\n")


def configure_ssh(head, client):
    """Create keys for these two hosts, and an `ssh` for the client that reads no other configuration."""
    for host in (head, client):
        host.run_script("ssh-keygen -q -t ed25519 -N '' -f key")
    shutil.copy(client.home / "key.pub", head.home / "authorized_keys")
    (client.home / "known_hosts").write_text(f"{head.address} {(head.home / 'key.pub').read_text()}")
    client.run_script(
        """mkdir bin; echo "exec $(which ssh) -F none -i ~/key -o UserKnownHostsFile=$HOME/known_hosts" '"$@"' >bin/ssh
        chmod +x bin/ssh"""
    )


def start_head(head):
    options = "-o AuthorizedKeysFile=$HOME/authorized_keys -o StrictModes=no -o PasswordAuthentication=no"
    head.run_script(f"mkdir /run/sshd; {shutil.which('sshd')} -f /dev/null -h ~/key {options}")
    return head.run_script(read_recipe("every Ray node", "the head"))


def start_tls_proxy(client):
    """Run the nginx recipe on the client, whose tunnel has the same two ports as a compose cluster."""
    (servers,) = read_code_blocks(PAGE, "nginx")
    paths = "".join(f"{kind}_temp_path /run/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"pid /run/nginx.pid; events {{}} http {{ access_log off; {paths}\n{servers}}}"
    (client.home / "nginx.conf").write_text(config.replace("/etc/ssl/", "/srv/home/"))
    client.run_script(
        """openssl req -x509 -newkey rsa:2048 -nodes -keyout team.key -out team.crt -subj /CN=team \\
          -addext subjectAltName=DNS:mlflow.example.com,DNS:jobs.example.com
        nginx -e stderr -c ~/nginx.conf"""
    )


def wait_for_training(workers):
    for worker in workers:
        (worker.directory / "training").unlink(missing_ok=True)
    wait_until(lambda: all((worker.directory / "training").exists() for worker in workers), TIMEOUT_SECONDS)


def test_sweep_uses_both_workers_survives_head_reboot_and_reaches_mlflow(tmp_path):
    with start_hosts(tmp_path, ADDRESSES) as hosts:
        head, client, workers = hosts["head"], hosts["client"], [hosts["a"], hosts["b"]]
        assert "default" not in head.run_script("ip route")
        write_secrets(hosts)
        configure_ssh(head, client)
        hosts["mlflow"].start_script(read_recipe("the MLflow host"), "server")
        assert "No sweep needs resuming" in start_head(head)
        for worker in workers:
            (worker.home / "worker.sh").write_text(read_recipe("every Ray node", "each worker"))
            service = """export RAY_OVERRIDE_RESOURCES='{"CPU": 1}'; while true; do bash worker.sh || sleep 1; done"""
            worker.start_script(service, "worker")

        (client.home / "train.py").write_text(TRAINER)
        (client.home / "sweep.yaml").write_text(yaml.safe_dump(SWEEP))
        assert "MLflow: http://127.0.0.1:5000" in client.run_script(read_recipe("your machine"))
        wait_for_training(workers)

        head.power_off()
        client.power_off()  # its tunnel is broken
        for host in (head, client):
            host.power_on(hosts["switch"])
        assert re.search("Resuming .*on-vms", start_head(head))
        for worker in workers:  # they restart only when they have noticed the new head
            log_file = worker.directory / "worker.log"
            wait_until(lambda file=log_file: file.read_text().count("Ray runtime started") > 1, TIMEOUT_SECONDS)
        wait_for_training(workers)
        for worker in workers:
            (worker.directory / "release").touch()

        client.run_script(read_recipe("your machine").partition("sweeper submit")[0])
        start_tls_proxy(client)
        status_command = "REQUESTS_CA_BUNDLE=team.crt sweeper status on-vms --json --address https://jobs.example.com"
        wait_until(lambda: json.loads(client.run_script(status_command))["state"] == "finished", TIMEOUT_SECONDS)
        wait_until(lambda: "[1.0, 2.0]" in client.run_script(PRINT_LOSSES), TIMEOUT_SECONDS)
        assert "UNAUTHENTICATED" in client.run_script(PRINT_LOSSES.replace("=sweeper", "=other"), check=False)
