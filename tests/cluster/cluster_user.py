"""Runs sweeper commands against a cluster, as a user does."""

import json
import subprocess

import yaml

from tests.support import SWEEPER_EXECUTABLE, build_environment, run_cli, wait_until

TIMEOUT_SECONDS = 400
HEAD_SECRET = "only-for-the-head"
SHELL_METACHARACTER_NAME = '../it\'s "$(touch made-by-a-shell)" `id`; é'


class ClusterUser:
    """A client with a working directory and a cluster's address and token."""

    def __init__(self, directory, address, token, **variables):
        self.directory, self.address, self.token, self._variables = directory, address, token, variables

    def __call__(self, *arguments, expected_exit_code=0, **variables):
        """Run a sweeper command against the cluster, check its exit code and return the process."""
        variables = {"RAY_AUTH_TOKEN": self.token, "HOME": str(self.directory)} | self._variables | variables
        arguments = (*arguments, "--address", self.address)
        return run_cli(
            *arguments,
            cwd=self.directory,
            expected_exit_code=expected_exit_code,
            timeout=TIMEOUT_SECONDS,
            **variables,
        )

    def submit_sweep(self, content, *options, expected_exit_code=0):
        """Write `content` to a sweep file, submit it and return the completed process."""
        return self("submit", self._write_sweep_file(content), *options, expected_exit_code=expected_exit_code)

    def submit_in_background(self, content):
        """Start `submit --wait` for `content` and return the running process."""
        return subprocess.Popen(
            [SWEEPER_EXECUTABLE, "submit", self._write_sweep_file(content), "--wait", "--address", self.address],
            cwd=self.directory,
            env=build_environment(RAY_AUTH_TOKEN=self.token, **self._variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def read_json(self, *arguments):
        """Run a command with `--json` and return its parsed output."""
        return json.loads(self(*arguments, "--json").stdout)

    def wait_for_status(self, name, condition):
        """Return the sweep's status once it satisfies `condition`. Assert that its epoch count never decreases."""
        epoch_counts = [0]

        def poll_status():
            status = next((sweep for sweep in self.read_json("list") if sweep["name"] == name), None)
            if status:
                assert status["state"] != "failed", status
                assert status["epochs"] >= epoch_counts[-1]
                epoch_counts.append(status["epochs"])
            return status and condition(status) and status

        return wait_until(poll_status, TIMEOUT_SECONDS)

    def _write_sweep_file(self, content):
        (self.directory / "sweep.yaml").write_text(yaml.safe_dump(content))
        return "sweep.yaml"
