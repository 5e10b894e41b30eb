"""Every use of Ray's private and experimental APIs. pyproject.toml pins Ray's minor version for them.

Each docstring gives the reason or the measured gain. Measurements are CPU times with Ray 2.61.
"""
