"""The ceiling benchmark runs the real driver and Tune on a cluster large enough for batched events."""

import re
import subprocess
import sys

import pytest

from tests.support import REPOSITORY_ROOT


@pytest.mark.extended
@pytest.mark.skipif(sys.platform != "linux", reason="the simulated clock reads /proc")
def test_every_fit_ends_on_simulated_cluster():
    arguments = ["-m", "benchmarks.ceiling", "trainer", "--workers", "80", "--seconds", "10", "--timeout", "200"]
    process = subprocess.run([sys.executable, *arguments], cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    row = re.search(r"^\| trainer \| 80 \| [\d,]+ \|", process.stdout, re.MULTILINE)
    assert row, process.stdout
