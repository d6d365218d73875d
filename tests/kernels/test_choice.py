"""Which kernels run."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support import random_csr

import binsparse as bsp
from binsparse import kernels


@pytest.mark.parametrize("setting", ["", "python"])
def test_the_version_says_which_kernels_run(setting):
    command = [sys.executable, "-m", "binsparse", "--version"]
    shown = subprocess.check_output(command, env=os.environ | {"BINSPARSE_KERNELS": setting})
    kind = "compiled" if find_spec("binsparse.kernels._native") and not setting else "Python"
    assert shown.decode().strip() == f"binsparse, version {bsp.__version__} ({kind} kernels)"


@pytest.mark.parametrize(("setting", "warnings"), [("", 1), ("python", 0)])
@pytest.mark.parametrize("name", ["a.mtx", "a.libsvm"])
def test_twins_that_nobody_chose_warn_once(monkeypatch, caplog, setting, warnings, name):
    bsp.save(name, random_csr(100, 100))
    caplog.clear()
    monkeypatch.setenv("BINSPARSE_KERNELS", setting)
    monkeypatch.setattr(kernels, "native", None)
    monkeypatch.setattr(kernels, "_twin_bytes", 0)
    bsp.load(name)
    assert not caplog.text
    monkeypatch.setattr(kernels, "NOTICEABLE_BYTES", kernels._twin_bytes + 1)
    for _ in range(2):
        bsp.load(name)
    assert caplog.text.count("install a C++17 compiler") == warnings
