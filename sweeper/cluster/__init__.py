"""The cluster service: submits sweeps to a Ray cluster, runs their drivers on its head and queries them remotely."""
