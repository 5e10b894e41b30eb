"""Every use of MLflow's private API, tables and undocumented formats. Review these when MLflow's version changes.

Each module states its reason or measured gain, and its fallback.
"""
