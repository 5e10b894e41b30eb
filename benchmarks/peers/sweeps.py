"""The peer implementations: `python -m benchmarks.peers.sweeps PEER FRACTION`, run in a dedicated directory.

Each reads `candidates.json` and the preprocessed arrays in `data.npz`, and writes a `PeerReport` to
`report.json`. Unlike sweeper, they save no checkpoints and no models.
"""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .jax_sweep import run_jax
from .workload import PeerReport, sample_workload

Params = dict[str, Any]
Curve = list[dict[str, float]]
_TRACKING_URI = f"sqlite:///{Path('mlflow.db').absolute()}"
_DATA_PATH = Path("data.npz").absolute()


@cache
def _load_tensors(data_path: Path) -> dict[str, Any]:
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    return {name: torch.from_numpy(array) for name, array in np.load(data_path).items()}


def iterate_epoch_metrics(params: Params, data_path: Path = _DATA_PATH) -> Iterator[dict[str, float]]:
    """Return an iterator of one candidate's metrics per epoch. Without a data file, use the no-op trainer."""
    if not data_path.exists():
        from benchmarks.user_code.instant import fit

        return fit(params)
    from benchmarks.peers.torch_loop import train_candidate

    return train_candidate(params, _load_tensors(data_path))


def _warm_up_torch() -> None:
    """Trigger the lazy imports of torch's optimizers, so that they are in no candidate's time."""
    import torch

    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], fused=True)
    optimizer.zero_grad()
    optimizer.step()


def _compute_curve(item: tuple[Params, float]) -> tuple[Params, Curve, float]:
    """Train a candidate that has a weight. Also return the CPU seconds of the training that it represents."""
    (params, weight), start_time = item, time.process_time()
    curve = list(iterate_epoch_metrics(params))
    return params, curve, (weight - 1) * (time.process_time() - start_time)


def _get_best_score(curve: Curve) -> float:
    return max(epoch_metrics["val_accuracy"] for epoch_metrics in curve)


def _make_run_logger() -> Callable[[Params, Curve], None]:
    """Create an MLflow experiment and return a function that logs one run in one batch."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(_TRACKING_URI)
    experiment_id = client.create_experiment("sweep")

    def log_run(params: Params, curve: Curve) -> None:
        run_id, timestamp_ms = client.create_run(experiment_id).info.run_id, int(time.time() * 1000)
        metrics = [
            Metric(key, value, timestamp_ms, step)
            for step, epoch_metrics in enumerate(curve, 1)
            for key, value in epoch_metrics.items()
        ]
        client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in params.items()])
        client.set_terminated(run_id)

    return log_run


def run_process_pool(candidates: list[Params], fraction: float) -> PeerReport:
    """Train `fraction` of the workload in a process pool, and log each curve to MLflow."""
    _load_tensors(_DATA_PATH)  # before the fork, so that it is loaded once
    _warm_up_torch()
    workload, scores, logging_seconds, omitted_seconds = sample_workload(candidates, fraction), [], [], 0.0
    with multiprocessing.get_context("fork").Pool() as pool:
        curves, log_run = pool.imap_unordered(_compute_curve, workload), _make_run_logger()
        for params, curve, represented_seconds in curves:
            start_time = time.process_time()
            log_run(params, curve)
            logging_seconds.append(time.process_time() - start_time)
            scores.append(_get_best_score(curve))
            omitted_seconds += represented_seconds
    omitted_seconds += min(logging_seconds) * (len(candidates) - len(workload))
    return PeerReport(scores, omitted_seconds / (os.process_cpu_count() or 1))


def run_ray_tune(candidates: list[Params]) -> list[float]:
    """Train with stock Ray Tune and its MLflow callback, and return the best scores."""
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    def train_trial(config: Params) -> None:
        from benchmarks.peers.sweeps import iterate_epoch_metrics

        for metrics in iterate_epoch_metrics(config["params"], config["arrays"]):
            tune.report(metrics)

    class BestScoreCallback(tune.Callback):
        def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
            scores[trial.trial_id] = max(scores.get(trial.trial_id, 0), result["val_accuracy"])

    scores: dict[str, float] = {}
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    ray.init(include_dashboard=False)
    tune.Tuner(
        train_trial,
        param_space={"params": tune.grid_search(candidates), "arrays": _DATA_PATH},
        tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id),
        run_config=tune.RunConfig(
            storage_path=os.path.abspath("tune"),
            verbose=0,
            callbacks=[MLflowLoggerCallback(_TRACKING_URI, experiment_name="sweep"), BestScoreCallback()],
        ),
    ).fit()
    return list(scores.values())


def _open_optuna_study() -> Any:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend("optuna.log"))
    return optuna.create_study(study_name="sweep", storage=storage, load_if_exists=True)


def _run_optuna_trials(candidates: list[Params]) -> None:
    def evaluate_trial(trial: Any) -> float:
        return _get_best_score(
            list(iterate_epoch_metrics(candidates[trial.suggest_int("candidate", 0, len(candidates) - 1)]))
        )

    study = _open_optuna_study()
    study.optimize(evaluate_trial, n_trials=len(candidates) // (os.cpu_count() or 1))


def run_optuna(candidates: list[Params]) -> list[float]:
    """Train with one process per core on one Optuna journal file, and return the best scores. Stores no curves."""
    _load_tensors(_DATA_PATH)
    study, cpu_count = _open_optuna_study(), os.cpu_count() or 1
    for index in range(len(candidates)):
        study.enqueue_trial({"candidate": index})
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(_run_optuna_trials, [candidates] * cpu_count, chunksize=1)
    return [trial.value for trial in study.trials if trial.value is not None]


def run_grid_search(candidates: list[Params]) -> list[float]:
    """Train with GridSearchCV and return the scores. Its MLP has no dropout or init_scale, and is validated once."""
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.neural_network import MLPClassifier

    data, shared_params = np.load(_DATA_PATH), candidates[0]
    model = MLPClassifier(
        shared_params["hidden"],
        solver="sgd",
        batch_size=shared_params["batch_size"],
        max_iter=shared_params["epochs"],
        n_iter_no_change=shared_params["epochs"],
        nesterovs_momentum=False,
    )
    grid = [
        {
            "alpha": [params["lambda"] * params["batch_size"]],
            "learning_rate_init": [params["learning_rate"]],
            "momentum": [params["momentum"]],
        }
        for params in candidates
    ]
    split = PredefinedSplit([-1] * len(data["y_train"]) + [0] * len(data["y_val"]))
    x, y = (np.concatenate([data[f"{name}_train"], data[f"{name}_val"]]) for name in "xy")
    return list(GridSearchCV(model, grid, cv=split, n_jobs=-1, refit=False).fit(x, y).cv_results_["mean_test_score"])


def run_peer(peer: str, candidates: list[Params], fraction: float) -> PeerReport:
    """Run `peer`. Only the pool and JAX take a `fraction`, because only their training time is measured apart."""
    if peer == "pool":
        return run_process_pool(candidates, fraction)
    if peer == "jax":
        return run_jax(candidates, dict(np.load(_DATA_PATH)), fraction)
    return PeerReport({"tune": run_ray_tune, "optuna": run_optuna, "sklearn": run_grid_search}[peer](candidates))


if __name__ == "__main__":
    report = run_peer(sys.argv[1], json.loads(Path("candidates.json").read_text()), float(sys.argv[2]))
    Path("report.json").write_text(json.dumps(report))
