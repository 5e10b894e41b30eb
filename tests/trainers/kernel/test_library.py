"""The cache of the kernel's machine code, and its compilation for other CPUs."""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from trainers.kernel import library
from trainers.kernel.library import Target, load_object_code

TARGET = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16)


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """A copy of the kernel's sources, with an empty cache."""
    shutil.copytree(library._PACKAGE_DIRECTORY.parent, tmp_path / "trainers", ignore=shutil.ignore_patterns("__py*"))
    monkeypatch.setattr(library, "_PACKAGE_DIRECTORY", tmp_path / "trainers/kernel")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "trainers/kernel"


@pytest.fixture
def compilations(package_directory, monkeypatch):
    """The targets that a mock compiler was called for."""
    targets = []

    def compile_kernel(target):
        targets.append(target)
        time.sleep(0.02)  # lets concurrent callers overlap
        return b"code"

    monkeypatch.setattr(library, "_compile_kernel", compile_kernel)
    return targets


def test_concurrent_callers_compile_once(compilations):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(load_object_code, [TARGET] * 4)) == [b"code"] * 4
    assert len(compilations) == 1


def test_other_source_or_cpu_compiles_again(compilations, package_directory):
    load_object_code(TARGET)
    load_object_code(TARGET._replace(features="-fma"))
    for name in ("codegen/losses.py", "records.py", "../counter_random.py", "../inputs.py"):
        with (package_directory / name).open("a") as file:
            file.write("\n")
        load_object_code(TARGET)
    assert len(compilations) == 6


def test_truncated_file_is_replaced(compilations, package_directory):
    load_object_code(TARGET)
    (path,) = (package_directory / "__pycache__").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert [load_object_code(TARGET) for _ in range(2)] == [b"code"] * 2
    assert len(compilations) == 2


@pytest.mark.parametrize(("mode", "expected_count"), [(0o700, 1), (0o777, 2)])
def test_unwritable_package_uses_temporary_directory_if_private(
    mode, expected_count, compilations, package_directory, tmp_path
):
    (package_directory / "__pycache__").touch()  # unlike permissions, this also stops root
    (directory := tmp_path / f"sweeper-kernel-{os.getuid()}").mkdir()
    directory.chmod(mode)
    assert [load_object_code(TARGET) for _ in range(2)] == [b"code"] * 2
    assert len(compilations) == expected_count


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        TARGET,
        Target("x86_64-unknown-linux-gnu", "x86-64", "", 8),
        Target("aarch64-unknown-linux-gnu", "neoverse-n1", "", 8),
        Target("arm64-apple-darwin", "apple-m1", "", 8),
    ],
    ids=lambda target: target.cpu_name,
)
def test_kernel_compiles_for_other_cpus(target, package_directory):
    assert b"train_epoch" in load_object_code(target)
