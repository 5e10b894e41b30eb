"""The Python API. `import sweeper` imports this module, so it imports its dependencies on first use."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from ..platform_support import check_platform

if TYPE_CHECKING:
    from ..comparison.summary import Comparison
    from .model_results import ModelResults

PathLike = str | os.PathLike[str]
Backend = Literal["ray", "in_process"]


def run(
    sweep: PathLike | Mapping[str, Any],
    workspace: PathLike | None = None,
    quiet: bool = False,
    *,
    data: Any = None,
    target: str | None = None,
    validation_data: Any = None,
    test_data: Any = None,
    backend: Backend = "ray",
    n_jobs: int | None = -1,
    address: str | None = None,
) -> ModelResults:
    """Run, resume or extend a sweep, given its file or the same content as a dict, and return its results.

    Paths in a dict are relative to the working directory, and its default name is "sweep".

    Args:
        data: A DataFrame or a pair (x, y), which replaces `data.source`.
        target: The column to predict, which replaces `data.target`.
        validation_data: Rows in the form of `data`, which replace `data.validation`. Likewise `test_data`.
        backend: "ray" runs the sweep in a subprocess, so this process's Ray, MLflow, signal handlers and environment
            are unaffected. "in_process" starts neither Ray nor MLflow, and uses `n_jobs` cores; -1 means all.
        address: The URL of a cluster's job server, to run the sweep there.

    Raises:
        InputError: The sweep or its data is invalid.
        SweeperError: There is no winner, or the driver failed.
        KeyboardInterrupt: The sweep has stopped, and the same call resumes it.
    """
    check_platform()
    from .launcher import SweepLauncher
    from .request import build_request

    request = build_request(sweep, {"source": data, "validation": validation_data, "test": test_data}, target)
    return SweepLauncher(workspace, backend, n_jobs, address, quiet).run_request(request)


def results_of(
    name: str, workspace: PathLike | None = None, *, candidate: str | None = None, address: str | None = None
) -> ModelResults:
    """Return the current results of sweep `name`, whether or not it has finished.

    With `candidate`, an id or id prefix, they predict with that candidate. With `address`, they are a cluster's.
    """
    from ..store.workspace import Workspace
    from .model_results import ModelResults

    if address is not None:
        from .cluster_run import fetch_results

        return fetch_results(address, name, candidate)
    return ModelResults(Workspace.from_path(workspace).find_sweep_directory(name), candidate)


def compare(
    a: str | ModelResults,
    b: str | ModelResults,
    workspace: PathLike | None = None,
    *,
    metric: str | None = None,
    address: str | None = None,
) -> Comparison:
    """Return the score of sweep `a`'s model minus that of `b`'s, on the validation rows that they share.

    Each sweep is a name, or the results of `run` or `results_of`. `metric` defaults to the one that ranks `a`.

    Raises:
        InputError: The sweeps' rows differ, or one has no winner.
    """
    from ..comparison.sweep_comparison import compare_sweeps

    results = [results_of(sweep, workspace, address=address) if isinstance(sweep, str) else sweep for sweep in (a, b)]
    return compare_sweeps(results[0], results[1], metric)
