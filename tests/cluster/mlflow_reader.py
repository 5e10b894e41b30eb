"""Reads an MLflow server through its REST API."""

import requests

from sweeper.tracking.basic_auth import USERNAME


class MlflowReader:
    """A read-only client of the MLflow server at `server_url`."""

    def __init__(self, server_url, password):
        self._server_url, self._session = server_url, requests.Session()
        self._session.trust_env, self._session.auth = False, (USERNAME, password)

    def get(self, path, /, **query):
        """Return the response to a GET request. Raises HTTPError for an error status."""
        response = self._session.get(f"{self._server_url}/{path}", params=query, timeout=120)
        response.raise_for_status()
        return response

    def get_experiment(self, name):
        """Return the experiment named `name`."""
        return self.get("api/2.0/mlflow/experiments/get-by-name", experiment_name=name).json()["experiment"]

    def list_runs(self, name):
        """Return the runs of the experiment `name`, with tags as a dict and data in a fixed order."""
        query = {"experiment_ids": [self.get_experiment(name)["experiment_id"]]}
        response = self._session.post(f"{self._server_url}/api/2.0/mlflow/runs/search", json=query, timeout=120)
        response.raise_for_status()
        runs = response.json().get("runs", [])
        for entries in (entries for run in runs for entries in run["data"].values()):
            entries.sort(key=lambda entry: entry["key"])  # Postgres's order depends on its query plan
        return [
            run["info"] | {"tags": {tag["key"]: tag["value"] for tag in run["data"]["tags"]}, "data": run["data"]}
            for run in runs
        ]

    def get_curve(self, run, metric):
        """Return the sorted (step, value) pairs of `metric` in `run`."""
        response = self.get(
            "api/2.0/mlflow/metrics/get-history", run_id=run["run_id"], metric_key=metric, max_results=25000
        )
        return sorted((point["step"], point["value"]) for point in response.json().get("metrics", []))

    def download_artifacts(self, run, directory=""):
        """Return the content of each artifact under `directory`, by path."""
        listing = self.get("api/2.0/mlflow/artifacts/list", run_id=run["run_id"], path=directory).json()
        content_by_path = {}
        for file in listing.get("files", []):
            if file["is_dir"]:
                content_by_path |= self.download_artifacts(run, file["path"])
            else:
                content_by_path[file["path"]] = self.get(
                    "get-artifact", run_id=run["run_id"], path=file["path"]
                ).content
        return content_by_path
