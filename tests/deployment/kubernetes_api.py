"""A Kubernetes API server on loopback. It has no nodes or controllers, so it only validates and stores objects."""

import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
import requests

from benchmarks.compose import find_free_ports
from tests.support import wait_until


class KubernetesApi:
    """An administrator's client."""

    def __init__(self, url, token, certificate_file):
        self._url, self._session = url, requests.Session()
        self._session.trust_env, self._session.verify = False, str(certificate_file)
        self._session.headers["Authorization"] = f"Bearer {token}"

    def is_available(self, path):
        """Return whether a GET request for `path` succeeds."""
        with suppress(OSError):  # includes the certificate file, which the server writes
            return self._session.get(self._url + path, timeout=60).ok
        return False

    def create_object(self, path, content, is_dry_run=True):
        """Return the server's error message, or None if it accepts `content`. An unknown field is an error."""
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if is_dry_run else {})
        response = self._session.post(self._url + path, params=query, json=content, timeout=120)
        return None if response.ok else response.json()["message"]


@contextmanager
def start_kubernetes_api(directory):
    """Yield a client of a new server. Skip the test if the programs are not installed."""
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "openssl"))):
        pytest.skip("needs etcd, kube-apiserver and openssl on PATH")
    client_port, peer_port, api_port = find_free_ports(3)
    etcd_url, peer_url, token = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}", secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters")
    subprocess.run(["openssl", "genrsa", "-out", "account.key"], cwd=directory, check=True, capture_output=True)
    options_by_program = {
        "etcd": {
            "listen-client-urls": etcd_url,
            "advertise-client-urls": etcd_url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
        },
        "kube-apiserver": {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": api_port,
            "cert-dir": ".",
            "token-auth-file": "tokens.csv",
            "service-account-issuer": "test",
            "service-account-key-file": "account.key",
            "service-account-signing-key-file": "account.key",
            "disable-admission-plugins": "ServiceAccount",  # no controller creates the default account
        },
    }
    with ExitStack() as cleanup:
        for program, options in options_by_program.items():
            command = [shutil.which(program), *(f"--{name}={value}" for name, value in options.items())]
            log_file = cleanup.enter_context((directory / f"{program}.log").open("w"))
            process = subprocess.Popen(command, cwd=directory, env={}, stdout=log_file, stderr=log_file)
            cleanup.callback(cleanup.enter_context(process).kill)
        api = KubernetesApi(f"https://127.0.0.1:{api_port}", token, directory / "apiserver.crt")
        wait_until(lambda: api.is_available("/api/v1/namespaces/default"), 200)
        yield api
