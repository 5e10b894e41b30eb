"""A run removes the temporary directory that its own sweep directory left behind, and no other."""

import os
import shutil

import pytest

from sweeper.engine.temporary_directory import create_temporary_directory


@pytest.fixture
def marker_file(tmp_path):
    (tmp_path / "original").mkdir()
    return tmp_path / "original" / "marker.txt"


@pytest.mark.parametrize("copy_function", [shutil.copy2, os.link])
def test_run_in_copied_project_keeps_directory_of_original(tmp_path, marker_file, copy_function):
    with create_temporary_directory(marker_file) as original_directory:
        copy = shutil.copytree(marker_file.parent, tmp_path / "copy", copy_function=copy_function)
        with create_temporary_directory(copy / marker_file.name) as directory:
            assert directory != original_directory
        assert original_directory.is_dir()
        assert marker_file.read_text() == str(original_directory)
    assert not any(path.exists() for path in (original_directory, directory, marker_file))


@pytest.mark.parametrize("directory_name", ["original", "renamed"])
def test_next_run_removes_directory_of_killed_run(tmp_path, marker_file, directory_name):
    with create_temporary_directory(marker_file) as stale_directory:  # still open, as if the driver had been killed
        sweep_directory = marker_file.parent.rename(tmp_path / directory_name)
        with create_temporary_directory(sweep_directory / marker_file.name):
            assert not stale_directory.exists()


def test_marker_that_names_unrelated_directory_is_ignored(tmp_path, marker_file):
    (unrelated_directory := tmp_path / "sweeper-project").mkdir()
    marker_file.write_text(str(unrelated_directory))
    with create_temporary_directory(marker_file):
        assert unrelated_directory.is_dir()
