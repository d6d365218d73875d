"""Which kernels run."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

import binsparse as bsp


@pytest.mark.parametrize("setting", ["", "python"])
def test_the_version_says_which_kernels_run(setting):
    command = [sys.executable, "-m", "binsparse", "--version"]
    shown = subprocess.check_output(command, env=os.environ | {"BINSPARSE_KERNELS": setting})
    kind = "compiled" if find_spec("binsparse.kernels._native") and not setting else "Python"
    assert shown.decode().strip() == f"binsparse, version {bsp.__version__} ({kind} kernels)"
