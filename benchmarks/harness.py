"""Timing peers side by side, and what the benchmarks share."""

import gc
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse

from binsparse import kernels

ARRAYS = ("values", "indices_1", "pointers_to_1")
# A peer that takes longer than this is timed fewer times.
SECONDS_EACH = 5.0


@dataclass
class Entry:
    run: Callable
    #: Gets the first run's result, and raises if it is wrong.
    verify: Callable
    before: Callable = lambda: None
    #: For a peer in another process, whose `run` returns the time that it measured.
    times_itself: bool = False


def warm_memory(size):
    """A virtual machine may give idle memory back to its host, and then fills it ten times slower.

    Without this, that cost would fall on whoever runs after a slow peer, or needs the most.
    """
    np.empty(size, np.uint8)[::4096] = 0


def race(entries, rounds=9, memory=1 << 30, seconds_each=SECONDS_EACH):
    """The median seconds of each entry, taking turns so that drift hits all alike."""
    times = {name: [] for name in entries}
    for number in range(rounds + 1):
        for name, entry in entries.items():
            if sum(times[name]) > seconds_each:
                continue
            entry.before()
            warm_memory(memory)
            gc.collect()
            start = time.perf_counter()
            result = entry.run()
            seconds = result if entry.times_itself else time.perf_counter() - start
            if number == 0:
                entry.verify(result)
            if number or seconds > seconds_each / 2:  # The first round warms up.
                times[name].append(seconds)
            del result
    return {name: statistics.median(values) for name, values in times.items()}


def equals(expected):
    def verify(got):
        got = scipy.sparse.csr_array(got)
        assert got.shape == expected.shape
        for part in ("indptr", "indices", "data"):
            assert np.array_equal(getattr(got, part), getattr(expected, part), equal_nan=True), part

    return verify


def h5py_save(path, A, **options):
    with h5py.File(path, "w") as file:
        for name, array in zip(ARRAYS, (A.data, A.indices, A.indptr), strict=True):
            file.create_dataset(name, data=array, **options)


def h5py_copy(source, target):
    """The same bytes at h5py's own offsets, from which some processors read twice as fast."""
    with h5py.File(source) as old, h5py.File(target, "w") as new:
        for name, dataset in old.items():
            old.copy(dataset, new, name)


def h5py_arrays(path):
    with h5py.File(path) as file:
        return tuple(file[name][()] for name in ARRAYS)


def as_csr(arrays, shape):
    values, indices, pointers = arrays
    if values.size != indices.size:  # Binsparse stores a complex value as two reals.
        values = values.view(np.result_type(values, 1j))
    return scipy.sparse.csr_array((values, indices, pointers), shape=shape)


def h5py_load(path, shape):
    return as_csr(h5py_arrays(path), shape)


def nbytes(A):
    return A.data.nbytes + A.indices.nbytes + A.indptr.nbytes


def remove(path):
    shutil.rmtree(path) if os.path.isdir(path) else Path(path).unlink(missing_ok=True)


def evict(*paths):
    """Drop files from the page cache. Linux only."""
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def scratch_folder():
    """TMPDIR picks the disk."""
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(home)


def in_fresh_process(setup, action, memory=0):
    """The seconds, the peak bytes beyond the setup's, and the peak in all. Linux only."""
    script = f"""
import sys, time; sys.path.insert(0, {str(Path(__file__).resolve().parent)!r})
import numpy as np, scipy.sparse, h5py, binsparse as bsp
from harness import warm_memory
bsp.load, bsp.save
def status(key): return int(open("/proc/self/status").read().split(key)[1].split()[0]) * 1024
{setup}
warm_memory({memory})
open("/proc/self/clear_refs", "w").write("5")
before, start = status("VmRSS:"), time.perf_counter()
{action}
print(time.perf_counter() - start, status("VmHWM:") - before, status("VmHWM:"))
"""
    output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    return tuple(map(float, output.stdout.split()))


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def duration(seconds):
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def machine():
    cpu = platform.processor()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts = {key.strip(): value for key, _, value in (x.partition(": ") for x in lines)}
        cpu = facts.get("model name", cpu)
        if "cpu family" in facts:  # Cloud machines give several generations one name.
            cpu += f" (family {facts['cpu family']}, model {facts['model']})"
    return (
        f"{os.cpu_count()} cores of {cpu}, {platform.system()}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}, "
        f"h5py {h5py.__version__}, {'compiled' if kernels.native else 'Python'} kernels"
    )


def publish(section, text):
    """Replace one marked section of the performance page."""
    page = Path(__file__).resolve().parents[1] / "docs/performance.md"
    start, end = f"<!-- {section} -->", f"<!-- end of {section} -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{rest.partition(end)[2]}", "utf-8")
