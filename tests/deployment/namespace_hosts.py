"""Hosts in Linux namespaces on one bridge, which has no route to any other network. Needs root."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tests.cluster.local_head import BIN_DIRECTORY
from tests.support import wait_until

# As process 1 of the host, bash reaps orphans. When it dies, the kernel kills all of the host's processes.
_INIT_SCRIPT = """
mount --bind "$0" /srv && mount -t tmpfs none /run && hostname "$1" && ip link set lo up
printf '127.0.0.1 localhost mlflow.example.com jobs.example.com\\n%s %s\\n' "$2" "$1" >/run/hosts
mount --bind /run/hosts /etc/hosts && touch /srv/booted && while true; do sleep 1000; done
"""
_NAMESPACE_OPTIONS = ("--net", "--mount", "--uts", "--pid")


class Host:
    """A host with its own processes and network stack. `directory` is its /srv, with its home and temporary files."""

    def __init__(self, directory, address):
        self.directory, self.address, self.home = directory, address, directory / "home"
        self.home.mkdir(parents=True)
        self._processes, self._init_pid, self._boot_count = [], None, 0

    def power_on(self, switch=None):
        """Create the namespaces with an empty temporary directory, and connect them to the bridge on `switch`."""
        shutil.rmtree(self.directory / "tmp", ignore_errors=True)
        (self.directory / "tmp").mkdir()
        (self.directory / "booted").unlink(missing_ok=True)
        command = ["unshare", *_NAMESPACE_OPTIONS, "--mount-proc", "--fork", "--kill-child"]
        process = subprocess.Popen(
            [*command, "bash", "-ec", _INIT_SCRIPT, self.directory, self.directory.name, self.address]
        )
        self._processes.append(process)
        wait_until((self.directory / "booted").exists)
        self._init_pid, self._boot_count = psutil.Process(process.pid).children()[0].pid, self._boot_count + 1
        if switch:
            link = f"{self.directory.name}{self._boot_count}"
            peer = ("peer", "name", "eth0", "netns", str(self._init_pid))
            enter_switch = ["nsenter", f"--target={switch._init_pid}", "--net"]
            subprocess.run([*enter_switch, "ip", "link", "add", link, "type", "veth", *peer], check=True)
            switch.run_script(f"ip link set {link} master bridge0 up")
            mac_address = f"02:00:00:00:00:{int(self.address.rpartition('.')[2]):02x}"  # the same after a reboot
            self.run_script(f"ip link set eth0 address {mac_address} up; ip address add {self.address}/24 dev eth0")

    def power_off(self):
        """Kill all of the host's processes."""
        while self._processes:
            process = self._processes.pop()
            process.kill()
            process.wait()

    def start_script(self, script, log_name):
        """Start a bash script in the home directory and return its process. The output goes to `directory`."""
        path = os.pathsep.join(["/srv/home/bin", str(BIN_DIRECTORY), "/usr/sbin", os.defpath])
        environment = {"PATH": path, "HOME": "/srv/home", "TMPDIR": "/srv/tmp", "RAY_TMPDIR": "/srv/tmp"}
        environment |= {"LOGNAME": "user", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        command = [shutil.which("nsenter"), f"--target={self._init_pid}", *_NAMESPACE_OPTIONS]
        with (self.directory / f"{log_name}.log").open("w") as log_file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log_file, "stderr": log_file}
            process = subprocess.Popen([*command, "bash", "-ec", f"cd\n{script}"], env=environment, **streams)
        self._processes.append(process)
        return process

    def run_script(self, script, check=True):
        """Run a bash script and return its output. With `check`, assert that it succeeds."""
        log_name = f"script-{self._boot_count}-{len(self._processes)}"
        exit_code = self.start_script(script, log_name).wait(400)
        output = (self.directory / f"{log_name}.log").read_text()
        assert not (check and exit_code), output
        return output


@contextmanager
def start_hosts(directory, addresses_by_name):
    """Yield the running hosts by name, and the switch under "switch". Skip the test without namespaces."""
    programs = ("ip", "nsenter", "unshare")
    if not all(map(shutil.which, programs)) or subprocess.run(["unshare", *_NAMESPACE_OPTIONS, "true"]).returncode:
        pytest.skip("needs root, iproute2 and util-linux")
    with ExitStack() as cleanup:
        hosts = {}
        for name, address in ({"switch": "127.0.1.1"} | addresses_by_name).items():
            host = Host(directory / name, address)
            cleanup.callback(host.power_off)
            host.power_on(hosts.get("switch"))
            hosts[name] = host
            if name == "switch":
                host.run_script("ip link add bridge0 up type bridge")
        yield hosts
