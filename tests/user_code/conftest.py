import pytest


@pytest.fixture
def project(tmp_path):
    (directory := tmp_path / "parent/project").mkdir(parents=True)
    return directory
