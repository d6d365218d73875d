"""Run the GPU tests, then time loading and saving against h5py and the bus itself.

Writes gpu.md, gpu.json and the two logs, whatever fails. TMPDIR picks the disk.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse
import workloads
from harness import (
    Entry,
    duration,
    equals,
    h5py_arrays,
    h5py_copy,
    h5py_load,
    h5py_save,
    in_fresh_process,
    machine,
    nbytes,
    race,
    remove,
    scratch_folder,
    table,
)

import binsparse as bsp

SCRIPT = Path(__file__).resolve()
PROJECT = SCRIPT.parents[1]
#: The goal for our speed, as a multiple of each peer's.
GOALS = {"a bare pinned copy": 0.8, "h5py": 3, "load_npz": None}
TESTS_SHARE_OF_TIME = 0.5
# h5py deflates on one core, and would use up the time on the whole matrix.
GZIP_SHARE_OF_ROWS = 0.25
STUB_WARNING = (
    "These figures are meaningless: they come from a stub of the CUDA runtime, not a GPU."
)


def races(cupy, cupyx, A, compression, threads):
    """The entries for loading, and those for saving."""
    pinned, flat = cupyx.empty_pinned(nbytes(A), np.uint8), cupy.empty(nbytes(A), np.uint8)
    pinned[:] = 1
    csr_array = cupyx.scipy.sparse.csr_array
    on_device = csr_array(A)
    bsp.save("ours.h5", A, compression=compression)
    remove("peer.h5")
    h5py_copy("ours.h5", "peer.h5")
    with h5py.File("ours.h5") as file:
        names = "compression", "compression_opts", "shuffle"
        filters = {name: getattr(file["values"], name) for name in names}

    def finished(start):
        def run():
            result = start()
            cupy.cuda.runtime.deviceSynchronize()
            return result

        return run

    def load(start):
        return Entry(finished(start), lambda got: equals(A)(got.get()))

    def save(write, read):
        path = "saved.h5"
        return Entry(partial(write, path), lambda _: equals(A)(read(path)), partial(remove, path))

    def copied(_):
        assert flat.get().all() and pinned.all()

    loads = {
        "binsparse": load(partial(bsp.load, "ours.h5", to="cupy", threads=threads)),
        "h5py": load(
            lambda: csr_array(tuple(map(cupy.asarray, h5py_arrays("peer.h5"))), shape=A.shape)
        ),
        "a bare pinned copy": Entry(finished(partial(flat.set, pinned)), copied),
    }
    if not compression:
        scipy.sparse.save_npz("peer.npz", A, compressed=False)
        loads["load_npz"] = load(lambda: csr_array(scipy.sparse.load_npz("peer.npz")))
    saves = {
        "binsparse": save(
            lambda path: bsp.save(path, on_device, compression=compression, threads=threads),
            bsp.load,
        ),
        "h5py": save(
            lambda path: h5py_save(path, on_device.get(), **filters),
            partial(h5py_load, shape=A.shape),
        ),
        "a bare pinned copy": Entry(partial(flat.get, out=pinned), copied, partial(pinned.fill, 0)),
    }
    return {"load": loads, "save": saves}


def measure(arguments, figures):
    """Adds to `figures`, and pauses whenever there is more to be written down."""
    import cupy  # Only here, so that a broken CuPy still leaves a report.
    import cupyx.scipy.sparse

    if "warning" not in figures:
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        figures["machine"] = f"{name}, CuPy {cupy.__version__}; {figures['machine']}"
    part = workloads.counts(min(arguments.copies, 1))
    whole = scipy.sparse.vstack([part] * math.ceil(arguments.copies), format="csr")
    for compression in (None, "gzip"):
        A = whole[: int(whole.shape[0] * GZIP_SHARE_OF_ROWS)] if compression else whole
        for verb, entries in races(cupy, cupyx, A, compression, arguments.threads).items():
            task = f"{verb}, {compression}" if compression else verb
            times = race(entries, rounds=5, memory=nbytes(A))
            figures["times"] += [
                {"task": task, "route": route, "bytes": nbytes(A), "seconds": seconds}
                for route, seconds in times.items()
            ]
            figures["ratios"] += [
                {
                    "task": task,
                    "peer": peer,
                    "speed": times[peer] / times["binsparse"],
                    "goal": goal,
                }
                for peer, goal in GOALS.items()
                if peer in times
            ]
            yield
    bsp.save("whole.h5", whole)
    bsp.save("small.h5", whole[:9])
    load = f"G = bsp.load('{{}}.h5', to='cupy', threads={arguments.threads})".format
    figures["host_bytes_of_a_load"] = in_fresh_process(load("small"), load("whole"))[1]
    yield


def markdown(figures):
    times = [
        [task, route, f"{size / 1e6:,.1f}", duration(seconds), f"{size / seconds / 1e9:.2f}"]
        for task, route, size, seconds in map(dict.values, figures["times"])
    ]
    ratios = [
        [
            task,
            peer,
            f"{speed:.2f}×",
            f"{goal}×, {'met' if speed >= goal else 'missed'}" if goal else "",
        ]
        for task, peer, speed, goal in map(dict.values, figures["ratios"])
    ]
    host_bytes = figures.get("host_bytes_of_a_load")
    parts = [
        "warning" in figures and f"**{figures['warning']}**",
        figures["machine"],
        table(["stage", "outcome"], figures["stages"].items()),
        "Medians, with the files in the page cache. Our loads check indices and checksums.",
        table(["task", "route", "MB", "time", "GB/s"], times),
        table(["task", "against", "our speed", "goal"], ratios),
        host_bytes is not None
        and f"Host memory of a load: {host_bytes / 1e6:.0f} MB (goal: under 512)",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def write(folder, figures):
    for name, text in ("gpu.json", json.dumps(figures, indent=1)), ("gpu.md", markdown(figures)):
        (folder / "partial").write_text(text, "utf-8")  # Time may run out at any moment.
        (folder / "partial").replace(folder / name)


def run_stage(command, log, seconds, cwd=None):
    """In a process of its own, since a kernel's fault or a hang would take ours with it."""
    with log.open("w") as output:
        try:
            command = [sys.executable, "-u", *command]
            done = subprocess.run(command, stdout=output, stderr=output, timeout=seconds, cwd=cwd)
        except subprocess.TimeoutExpired:
            return "out of time"
    return "failed" if done.returncode else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu-results", help="the folder to write to")
    parser.add_argument("--seconds", type=float, default=450, help="for tests and timing together")
    parser.add_argument("--copies", type=float, default=14, help="of the 155 MB counts workload")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tests", type=Path, default=PROJECT / "tests", help="a path")
    parser.add_argument("--measure-into", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if folder := arguments.measure_into:
        figures = json.loads((folder / "gpu.json").read_text())
        for _ in measure(arguments, figures):
            write(folder, figures)
        return 0

    deadline, folder = time.monotonic() + arguments.seconds, arguments.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    figures = {"machine": machine(), "stages": {}, "times": [], "ratios": []}
    if "BINSPARSE_CUDA_STUB" in os.environ:
        figures["warning"] = STUB_WARNING
    tests = ["-m", "pytest", "-m", "gpu", "-v", "-ra", "--tb=short", arguments.tests.resolve()]
    with scratch_folder():
        seconds = arguments.seconds * TESTS_SHARE_OF_TIME
        figures["stages"]["tests"] = run_stage(tests, folder / "tests.log", seconds, PROJECT)
        write(folder, figures)
        timing = [SCRIPT, *sys.argv[1:], "--measure-into", folder]
        outcome = run_stage(timing, folder / "benchmark.log", deadline - time.monotonic())
    figures = json.loads((folder / "gpu.json").read_text())
    figures["stages"]["benchmark"] = outcome
    write(folder, figures)
    print(markdown(figures), end="")
    return int(set(figures["stages"].values()) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
