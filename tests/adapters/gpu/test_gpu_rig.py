"""The GPU tests and the GPU benchmark, each in a process of its own over the stub runtime."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gpu_rig
import pytest
from support import PROJECT, write_raw

import binsparse as bsp

TESTS = Path(__file__).parent


def over_the_stub(*arguments, status=0):
    if reason := gpu_rig.lack():
        (pytest.fail if os.environ.get("BINSPARSE_REQUIRE_GPU_RIG") else pytest.skip)(reason)
    command = [sys.executable, Path(gpu_rig.__file__).parent, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install 'cupy-cuda12x"):
        bsp.load(write_raw(), to="cupy")


def test_the_gpu_tests_pass():
    chosen = (
        "-m",
        "gpu",
        "-k",
        "not torch_on_a_gpu",
        *TESTS.glob("test_gpu*.py"),
    )
    output = over_the_stub("-m", "pytest", "-rs", *chosen)
    assert " passed" in output
    assert gpu_rig.SKIP_REASON not in output


def test_every_wait_and_device_switch_is_needed():
    output = over_the_stub("-m", "gpu_rig.mutants", TESTS / "test_gpu_streams.py")
    places = set(re.findall(r"^caught (\w+)", output, re.MULTILINE))
    assert places >= {"Channels", "CupyGpu", "device_memory"}
    assert ("TorchGpu" in places) == bool(importlib.util.find_spec("torch"))


def test_the_benchmark_reports_even_when_a_test_fails():
    Path("test_failing.py").write_text("import pytest\n@pytest.mark.gpu\ndef test(): assert 1 == 2")
    options = "--out", "out", "--copies", "0.002", "--tests", "test_failing.py"
    over_the_stub(PROJECT / "benchmarks/gpu.py", *options, status=1)
    assert "assert 1 == 2" in Path("out/tests.log").read_text()
    assert "meaningless" in Path("out/gpu.md").read_text("utf-8")
    figures = json.loads(Path("out/gpu.json").read_text())
    assert figures["stages"] == {"tests": "failed", "benchmark": "passed"}
    assert "meaningless" in figures["warning"]
    timed = {(task["task"], route) for task in figures["tasks"] for route in task["seconds"]}
    assert timed > {
        (task, route)
        for task in ("load", "save", "load, gzip", "save, gzip")
        for route in ("binsparse", "h5py")
    }


def test_the_benchmark_reports_when_its_time_runs_out():
    over_the_stub(PROJECT / "benchmarks/gpu.py", "--out", "out", "--seconds", "0", status=1)
    stages = json.loads(Path("out/gpu.json").read_text())["stages"]
    assert stages == {"tests": "out of time", "benchmark": "out of time"}
