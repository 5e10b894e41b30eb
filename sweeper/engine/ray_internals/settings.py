"""Undocumented environment variables of Ray. They have no effect on a Ray that does not define them."""

LEGACY_OUTPUT_ENVIRONMENT = {"RAY_AIR_NEW_OUTPUT": "0"}
"""Tune's default output prints a banner even with verbose=0."""
NORMAL_PRIORITY_ENVIRONMENT = {"RAY_worker_niceness": "0"}
"""At Ray's default niceness of 15, workers get almost no CPU time on a loaded machine."""
