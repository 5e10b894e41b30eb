import re

from tests.support import REPOSITORY_ROOT

PUBLIC_MODULES = {"mlflow", "mlflow.entities"}


def test_only_mlflow_internals_imports_private_modules():
    paths = [
        path for path in (REPOSITORY_ROOT / "sweeper/tracking").rglob("*.py") if path.parent.name != "mlflow_internals"
    ]
    source = "\n".join(path.read_text() for path in paths)
    assert set(re.findall(r"^\s*(?:from|import) (mlflow[\w.]*)", source, re.MULTILINE)) == PUBLIC_MODULES
