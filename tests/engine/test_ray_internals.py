"""The patches of Ray apply to the installed version, and fall back to its default behaviour otherwise."""

import subprocess
import sys

from sweeper.engine.ray_internals.optional_patch import patch_if_present

SCRIPT = """
import sys
import sweeper.engine.ray_internals.embedded_node
from sweeper.engine.ray_internals.tune_import import import_tune
from sweeper.engine.ray_internals.tune_patches import patch_tune

import_tune()
with patch_tune():
    assert not {"pandas", "ray.data"} & sys.modules.keys()

from ray.tune.analysis.experiment_analysis import DataFrame, pd

assert type(DataFrame()) is pd.DataFrame is sys.modules["pandas"].DataFrame
"""


def test_installed_ray_defines_every_patched_name_and_defers_unused_imports():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert "does not define" not in process.stderr


def test_patch_of_missing_name_logs_warning_and_changes_nothing(caplog):
    with patch_if_present("sys.missing_name", lambda original: original):
        assert not hasattr(sys, "missing_name")
    assert "does not define sys.missing_name" in caplog.text
