"""scikit-learn's gradient boosting, as an example of a `trainer:`. An epoch is ten more trees."""

from collections.abc import Iterator
from typing import Any

from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import train_test_split


def fit(params: dict[str, Any]) -> Iterator[dict[str, float]]:
    """Yield the mean absolute validation error after every ten trees."""
    x, x_val, y, y_val = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    model = GradientBoostingRegressor(
        learning_rate=params["shrinkage"], max_depth=params["depth"], warm_start=True, random_state=0
    )
    for tree_count in range(10, 201, 10):
        model.set_params(n_estimators=tree_count).fit(x, y)
        yield {"error": mean_absolute_error(y_val, model.predict(x_val))}
