"""Shared by the tests and by the examples in docstrings."""

import pytest

# Importing the rig's modules, in search of examples, would need the stub.
collect_ignore = ["tests/gpu_rig"]
pytest_plugins = ["gpu_rig.fixtures"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Every test starts in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
