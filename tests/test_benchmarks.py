"""The comparison runs on a user's file. It verifies each peer's result; no time is judged here."""

import subprocess
import sys
from pathlib import Path

from support import random_csr

import binsparse as bsp

COMPARE = Path(__file__).parents[1] / "benchmarks/compare.py"


def test_the_comparison_takes_a_complex_matrix(monkeypatch):
    monkeypatch.delenv("BINSPARSE_PYPI_PYTHON", raising=False)
    bsp.save("mine.mtx", random_csr() * (1 + 2j))
    command = [sys.executable, COMPARE, "mine.mtx", "--rounds", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| ours | against | mine.mtx |" in done.stdout
