"""The peers: CatBoost with its defaults, and a tuned and bagged LightGBM. Both use all cores."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import loguniform, uniform
from sklearn.model_selection import KFold, ParameterSampler, StratifiedKFold

from .tables import Outcome, SplitTable

_CONFIGURATION_COUNT, _BAGGED_CONFIGURATION_COUNT, _FOLD_COUNT = 20, 3, 5
_MAX_ROUNDS, _EARLY_STOPPING_ROUNDS = 3000, 50
_LIGHTGBM_SPACE = {
    "learning_rate": loguniform(0.02, 0.15),
    "num_leaves": [4, 8, 16, 32, 64, 128],
    "min_data_in_leaf": [2, 5, 10, 20, 50],
    "feature_fraction": uniform(0.3, 0.7),
    "bagging_fraction": uniform(0.6, 0.4),
    "lambda_l2": loguniform(1e-3, 10),
}


def measure_catboost(table: SplitTable) -> Outcome:
    """Fit CatBoost with its defaults, and with text columns as categories."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    x, x_test = (rows.drop(columns=table.target) for rows in (table.train, table.test))
    category_names = _list_category_names(x)
    x, x_test = (rows.fillna(dict.fromkeys(category_names, "")) for rows in (x, x_test))
    model_type = CatBoostClassifier if table.classes else CatBoostRegressor
    model = model_type(cat_features=category_names, verbose=False, allow_writing_files=False)
    start_time = time.perf_counter()
    model.fit(x, table.encode_target(table.train))
    seconds = time.perf_counter() - start_time
    outputs = model.predict_proba(x_test) if table.classes else model.predict(x_test)
    return Outcome(table.compute_error(outputs), seconds)


def measure_lightgbm(table: SplitTable, timeout_seconds: float) -> Outcome:
    """Score random configurations on one fold with early stopping, and average the best ones over all folds."""
    start_time = time.perf_counter()
    trainer = _LightGbmTrainer(table, start_time + timeout_seconds)
    configurations = ParameterSampler(_LIGHTGBM_SPACE, _CONFIGURATION_COUNT, random_state=0)
    trials = [(trainer.train_booster(configuration, 0), configuration) for configuration in configurations]
    trials.sort(key=lambda trial: min(trial[0].best_score["valid_0"].values()))
    boosters = [
        trainer.train_booster(configuration, fold) if fold else first_booster
        for first_booster, configuration in trials[:_BAGGED_CONFIGURATION_COUNT]
        for fold in range(_FOLD_COUNT)
    ]
    seconds = time.perf_counter() - start_time
    outputs = np.mean([booster.predict(trainer.x_test) for booster in boosters], axis=0)
    if len(table.classes) == 2:
        outputs = np.stack([1 - outputs, outputs], axis=1)
    return Outcome(table.compute_error(outputs), seconds, trainer.has_timed_out)


class _LightGbmTrainer:
    """Trains boosters on a table's folds. Each gets an equal part of the time that remains until `deadline`."""

    def __init__(self, table: SplitTable, deadline: float) -> None:
        rows = pd.concat([table.train, table.test]).drop(columns=table.target)
        rows = rows.astype(dict.fromkeys(_list_category_names(rows), "category"))
        rows.columns = [f"column_{index}" for index in range(rows.shape[1])]  # LightGBM refuses some characters
        self._x, self.x_test = rows.iloc[: len(table.train)], rows.iloc[len(table.train) :]
        self._y = table.encode_target(table.train)
        splitter = (StratifiedKFold if table.classes else KFold)(_FOLD_COUNT, shuffle=True, random_state=0)
        self._folds = list(splitter.split(self._x, self._y))
        self._settings: dict[str, Any] = {"objective": "binary" if table.classes else "regression"}
        if len(table.classes) > 2:
            self._settings = {"objective": "multiclass", "num_class": len(table.classes)}
        self._settings |= {"bagging_freq": 1, "early_stopping_round": _EARLY_STOPPING_ROUNDS, "verbosity": -1}
        self._deadline, self.has_timed_out = deadline, False
        self._remaining_fit_count = _CONFIGURATION_COUNT + _BAGGED_CONFIGURATION_COUNT * (_FOLD_COUNT - 1)

    def train_booster(self, configuration: dict[str, Any], fold: int) -> Any:
        """Return the booster of `configuration` at its best round on the fold's validation rows."""
        import lightgbm

        start_time, history = time.perf_counter(), []
        fit_deadline = start_time + (self._deadline - start_time) / self._remaining_fit_count
        self._remaining_fit_count -= 1

        def stop_at_deadline(state: Any) -> None:
            history.append(state.evaluation_result_list)
            if time.perf_counter() > fit_deadline:
                self.has_timed_out = True
                best_round = int(np.argmin([results[0][2] for results in history]))
                raise lightgbm.EarlyStopException(best_round, history[best_round])

        train, validation = (lightgbm.Dataset(self._x.iloc[indices], self._y[indices]) for indices in self._folds[fold])
        return lightgbm.train(
            self._settings | configuration, train, _MAX_ROUNDS, [validation], callbacks=[stop_at_deadline]
        )


def _list_category_names(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude=["number", "bool"]).columns)
