"""Run the GPU tests, then time loading and saving against h5py and the bus itself.

Writes gpu.md, gpu.json and the two logs, whatever fails. TMPDIR picks the disk.
"""

import argparse
import importlib.util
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
    evict,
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
TESTS_SHARE_OF_TIME = 0.5
# h5py deflates on one core, and would use up the time on the whole matrix.
GZIP_SHARE_OF_ROWS = 0.25
STUB_WARNING = (
    "These figures are meaningless: they come from a stub of the CUDA runtime, not a GPU."
)


def finished(cupy, start):
    def run():
        result = start()
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return run


def races(cupy, cupyx, A, compression, threads):
    """For each task, our entry and those of the peers."""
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

    def load(start, before=lambda: None):
        return Entry(finished(cupy, start), lambda got: equals(A)(got.get()), before)

    def save(write, read):
        path = "saved.h5"
        return Entry(partial(write, path), lambda _: equals(A)(read(path)), partial(remove, path))

    def copied(_):
        assert flat.get().all()

    def by_hand():
        return csr_array(tuple(map(cupy.asarray, h5py_arrays("peer.h5"))), shape=A.shape)

    ours = partial(bsp.load, "ours.h5", to="cupy", threads=threads)
    loads = {
        "binsparse": load(ours),
        "h5py": load(by_hand),
        "a bare pinned copy": Entry(finished(cupy, partial(flat.set, pinned)), copied),
    }
    saves = {
        "binsparse": save(
            lambda path: bsp.save(path, on_device, compression=compression, threads=threads),
            bsp.load,
        ),
        "h5py": save(
            lambda path: h5py_save(path, on_device.get(), **filters),
            partial(h5py_load, shape=A.shape),
        ),
    }
    if compression:
        return {"load": loads, "save": saves}
    scipy.sparse.save_npz("peer.npz", A, compressed=False)
    loads["load_npz"] = load(lambda: csr_array(scipy.sparse.load_npz("peer.npz")))
    saves["our save from SciPy"] = save(lambda path: bsp.save(path, A), bsp.load)
    bsp.save("packed.h5", A, compression="packed")
    packed = loads | {"binsparse": load(partial(bsp.load, "packed.h5", to="cupy", threads=threads))}
    del packed["load_npz"]
    cold = {
        "binsparse": load(ours, partial(evict, "ours.h5")),
        "h5py": load(by_hand, partial(evict, "peer.h5")),
    }
    tasks = {"load": loads, "load, packed": packed, "save": saves, "load, cold cache": cold}
    return (
        tasks
        | {"shuffled batches, training": batch_entries(cupy, csr_array, A)}
        | torch_races(A, threads)
    )


def batch_entries(cupy, csr_array, A):
    """Each batch is followed by a step of training, for which a matrix product stands."""
    weights = None if "BINSPARSE_CUDA_STUB" in os.environ else cupy.ones((3072, 3072), "float32")

    def count(to, upload=lambda block: block):
        entries = 0
        for _, block in bsp.concat(["ours.h5"]).batches(1024, shuffle=True, seed=0, to=to):
            entries += upload(block).data.size
            if weights is not None:
                weights @ weights
        return entries

    def is_all(entries):
        assert entries == A.nnz

    passes = {
        "binsparse": partial(count, "cupy"),
        "our SciPy batches, then `csr_array`": partial(count, "scipy", csr_array),
        "the same without uploads": partial(count, "scipy"),
    }
    return {route: Entry(finished(cupy, run), is_all) for route, run in passes.items()}


def torch_races(A, threads):
    if not importlib.util.find_spec("torch") or "BINSPARSE_CUDA_STUB" in os.environ:
        return {}
    import torch

    def by_hand():
        parts = [torch.from_numpy(array).cuda() for array in h5py_arrays("peer.h5")]
        return torch.sparse_csr_tensor(*parts[::-1], size=A.shape, check_invariants=False)

    def on_host(T):
        parts = T.values(), T.col_indices(), T.crow_indices()
        return scipy.sparse.csr_array(tuple(part.cpu().numpy() for part in parts), shape=A.shape)

    def load(start):
        return Entry(lambda: (start(), torch.cuda.synchronize())[0], lambda T: same(on_host(T)))

    def save(write):
        path = "saved.h5"
        return Entry(
            partial(write, path), lambda _: same(h5py_load(path, A.shape)), partial(remove, path)
        )

    same, T = equals(A), by_hand()
    ours = partial(bsp.load, "ours.h5", to="torch", device="cuda", threads=threads)
    return {
        "load to torch": {"binsparse": load(ours), "h5py": load(by_hand)},
        "save from torch": {
            "binsparse": save(lambda path: bsp.save(path, T, threads=threads)),
            "h5py": save(lambda path: h5py_save(path, on_host(T))),
        },
    }


def measure(arguments, figures):
    """Adds to `figures`, and pauses whenever there is more to be written down."""
    import cupy  # Only here, so that a broken CuPy still leaves a report.
    import cupyx.scipy.sparse

    if "warning" not in figures:
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
        figures["machine"] = f"{name}, CuPy {cupy.__version__}; {figures['machine']}"
    part = workloads.counts(min(arguments.copies, 1))
    whole = scipy.sparse.vstack([part] * math.ceil(arguments.copies), format="csr")
    quarter = whole[: int(whole.shape[0] * GZIP_SHARE_OF_ROWS)]
    for A, compression in ((whole, None), (quarter, "gzip"), (part, None)):
        for verb, entries in races(cupy, cupyx, A, compression, arguments.threads).items():
            if A is part and verb not in ("load", "load, packed", "save"):
                continue
            times = race(entries, rounds=5, memory=nbytes(A), seconds_each=3)
            task = f"{verb}, {compression}" if compression else verb
            figures["tasks"].append({"task": task, "bytes": nbytes(A), "seconds": times})
            yield
    bsp.save("whole.h5", whole)
    bsp.save("small.h5", whole[:9])
    load = f"G = bsp.load('{{}}.h5', to='cupy', threads={arguments.threads})".format
    figures["host_bytes_of_a_load"] = in_fresh_process(load("small"), load("whole"))[1]
    yield


def markdown(figures):
    rows = []
    for task, size, times in map(dict.values, figures["tasks"]):
        ours = times["binsparse"]
        speeds = [
            f"{peer} {seconds / ours:.2f}×"
            for peer, seconds in times.items()
            if peer != "binsparse"
        ]
        rate = f"{size / ours / 1e9:.1f}"
        rows.append([task, f"{size / 1e6:,.0f}", duration(ours), rate, "; ".join(speeds)])
    host_bytes = figures.get("host_bytes_of_a_load")
    parts = [
        "warning" in figures and f"**{figures['warning']}**",
        figures["machine"],
        ", ".join(f"{stage}: {outcome}" for stage, outcome in figures["stages"].items()),
        table(["task", "MB", "time", "GB/s", "our speed over"], rows),
        host_bytes is not None and f"Host memory of a load: {host_bytes / 1e6:.0f} MB",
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
    parser.add_argument("--tests", type=Path, default=PROJECT / "tests/adapters", help="a path")
    parser.add_argument("--measure-into", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if folder := arguments.measure_into:
        figures = json.loads((folder / "gpu.json").read_text())
        for _ in measure(arguments, figures):
            write(folder, figures)
        return 0

    deadline, folder = time.monotonic() + arguments.seconds, arguments.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    figures = {"machine": machine(), "stages": {}, "tasks": []}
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
