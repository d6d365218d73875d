"""What a type checker tells a user."""

import inspect
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from support import PROJECT

import binsparse as bsp
from binsparse import adapters
from binsparse.api import choices, reading
from binsparse.model.layouts import STRUCTURES

PROGRAM = """
from typing import assert_type
import binsparse as bsp

assert_type(bsp.load("a.h5", to="tensor", check="structure"), bsp.Tensor)
assert_type(bsp.info("a.h5"), bsp.Info)
with bsp.open("a.h5", "a", compression="gzip") as file:
    assert_type(file, bsp.File)
    lazy: bsp.LazyTensor = file["X"]
    assert_type(lazy.read(0, to="tensor"), bsp.Tensor)
with bsp.writer("a.h5", shape=(None, 1), dtype="f8") as out:
    assert_type(out, bsp.Writer)
bsp.load("a.h5", to="pandas")  # type: ignore[call-overload]
bsp.open("a.h5", "x", check="some")  # type: ignore[arg-type]
bsp.save("a.h5", 1, structure="symetric")  # type: ignore[arg-type]
bsp.save("a.h5", 1, compression="zip")  # type: ignore[arg-type]
"""


def test_results_are_typed_and_wrong_words_are_found():
    pytest.importorskip("mypy")
    Path("program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", Path("program.py").resolve()]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_annotations_keep_up_with_the_code():
    assert set(typing.get_args(choices.Library)) == set(adapters.LIBRARIES)
    assert set(typing.get_args(typing.get_args(choices.Structure)[0])) > set(STRUCTURES)
    keywords = set(inspect.signature(bsp.load).parameters) - {"source", "to", "keys"}
    assert set(reading._Options.__annotations__) == keywords
