"""Shared by the tests and by the examples in docstrings."""

import os
from pathlib import Path

import pytest

# Importing the rig's modules, in search of examples, would need the stub.
collect_ignore = ["tests/gpu_rig"]
pytest_plugins = ["gpu_rig.fixtures"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Every test starts in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


def pytest_terminal_summary(terminalreporter):
    """CI runs the tests that were skipped again, once it has installed the extras."""
    if path := os.environ.get("BINSPARSE_SKIPPED_LIST"):
        skipped = {test.nodeid.partition("[")[0] for test in terminalreporter.getreports("skipped")}
        Path(path).write_text("".join(f"{name}\n" for name in sorted(skipped)))
