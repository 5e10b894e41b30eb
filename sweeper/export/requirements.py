"""Lists the packages that an exported model needs."""

import ast
import sys
from contextlib import suppress
from importlib.metadata import packages_distributions, version
from pathlib import PurePosixPath

from ..store.records import SweepMetadata

_RUNTIME_PACKAGES = ("mlflow", "numpy", "pandas", "pyarrow", "safetensors")


def list_requirements(metadata: SweepMetadata, code_files: dict[str, bytes]) -> list[str]:
    """Return pins of the versions used in training, without a local suffix such as `+cpu`, which PyPI lacks."""
    packages = {*_RUNTIME_PACKAGES, *(["torch"] if metadata.trainer_type.runs_user_code else [])}
    user_modules = {part.removesuffix(".py") for path in code_files for part in PurePosixPath(path).parts}
    if other_modules := _find_imported_modules(code_files) - user_modules - packages - sys.stdlib_module_names:
        distributions = packages_distributions()  # slow: it reads the file list of every installed package
        packages |= {name for module in other_modules for name in distributions.get(module, ())}
    return [f"{name}=={(metadata.versions.get(name) or version(name)).partition('+')[0]}" for name in sorted(packages)]


def _find_imported_modules(code_files: dict[str, bytes]) -> set[str]:
    modules: set[str] = set()
    for path, content in code_files.items():
        with suppress(SyntaxError, ValueError):  # the model cannot import such a file either
            for node in ast.walk(ast.parse(content if path.endswith(".py") else b"")):
                if isinstance(node, ast.Import):
                    modules.update(alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    modules.add(node.module)
    return {module.partition(".")[0] for module in modules}
