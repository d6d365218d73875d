"""Save and load against every peer, side by side.

python benchmarks/compare.py                 the three workloads
python benchmarks/compare.py my-matrix.mtx   a file of your own
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import h5py
import numpy as np
import scipy.io
import scipy.sparse
from harness import (
    ARRAYS,
    Entry,
    as_csr,
    duration,
    equals,
    h5py_load,
    h5py_save,
    in_fresh_process,
    machine,
    nbytes,
    publish,
    race,
    remove,
    scratch_folder,
    table,
)
from workloads import WORKLOADS

import binsparse as bsp

HERE = Path(__file__).resolve().parent
#: Ours, the peer, and the target for the ratio of their speeds.
RATIOS = [
    ("load: binsparse", "load: plain h5py, unchecked", 1.0),
    ("load: binsparse, unchecked", "load: plain h5py, unchecked", None),
    ("load: binsparse", "load: plain h5py, our file", None),
    ("load: binsparse", "load: PyPI binsparse", None),
    ("load: binsparse", "load: AnnData", None),
    ("load: binsparse", "load: load_npz", 3),
    ("load: binsparse", "load: mmread", 27),
    ("load: binsparse", "load: a copy in memory", None),
    ("load: binsparse, mmap unchecked", "load: plain h5py, unchecked", 10),
    ("load: binsparse, mmap unchecked", "load: h5py and np.memmap", None),
    ("load gzip: binsparse", "load gzip: plain h5py", 3.5),
    ("load gzip: binsparse", "load gzip: load_npz", None),
    ("save: binsparse", "save: plain h5py", 0.9),
    ("save: binsparse", "save: PyPI binsparse", None),
    ("save: binsparse", "save: AnnData", None),
    ("save: binsparse", "save: save_npz", None),
    ("save: binsparse", "save: mmwrite", None),
    ("save gzip: binsparse", "save gzip: plain h5py", 10),
    ("save gzip: binsparse", "save gzip: save_npz", 40),
]
#: These explain the figures, and would crowd the chart.
NOT_CHARTED = ("load: plain h5py, our file", "load: h5py and np.memmap")


def writers(A):
    """For each peer, its file, how it saves, and how that file is read back."""
    plain = partial(h5py_load, shape=A.shape)
    gzip = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    peers = {
        "save: binsparse": ("ours.h5", bsp.save, plain),
        "save: plain h5py": ("h5py.h5", h5py_save, plain),
        "save: save_npz": (
            "plain.npz",
            partial(scipy.sparse.save_npz, compressed=False),
            scipy.sparse.load_npz,
        ),
        "save: mmwrite": ("text.mtx", partial(scipy.io.mmwrite, symmetry="general"), mmread),
        "save gzip: binsparse": ("ours-gzip.h5", partial(bsp.save, compression="gzip"), plain),
        "save gzip: plain h5py": ("h5py-gzip.h5", partial(h5py_save, **gzip), plain),
        "save gzip: save_npz": ("gzip.npz", scipy.sparse.save_npz, scipy.sparse.load_npz),
    }
    if importlib.util.find_spec("anndata"):
        peers["save: AnnData"] = ("anndata.h5", anndata_save, anndata_load)
    return peers


def mmread(path):
    return scipy.io.mmread(path, spmatrix=False).tocsr()


def h5py_map(path, shape):
    """The least that any mapping of an HDF5 file must do."""
    with h5py.File(path) as file:
        datasets = [file[name] for name in ARRAYS]
        arrays = [np.memmap(path, x.dtype, "c", x.id.get_offset(), x.shape) for x in datasets]
    return as_csr(arrays, shape)


def anndata_save(path, A):
    """The matrix alone, without the tables that a whole AnnData object would add."""
    import anndata

    with h5py.File(path, "w") as file:
        anndata.io.write_elem(file, "X", A)


def anndata_load(path):
    import anndata

    with h5py.File(path) as file:
        return anndata.io.read_elem(file["X"])


def pypi_entries(python, closing):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    peer = closing.enter_context(subprocess.Popen([python, HERE / "pypi_peer.py"], **pipes))
    peer.stdout.readline()

    def ask(request):
        print(request, file=peer.stdin)
        return float(peer.stdout.readline())  # It verifies its own results.

    return [
        {f"{verb}: PyPI binsparse": Entry(partial(ask, verb), float, times_itself=True)}
        for verb in ("save", "load")
    ]


def measure(A, pypi_python):
    same, peers = equals(A), writers(A)
    saves = {
        name: Entry(
            partial(save, path, A),
            lambda _, p=path, load=load: same(load(p)),
            partial(remove, path),
        )
        for name, (path, save, load) in peers.items()
    }
    loads = {
        "load: binsparse": partial(bsp.load, "ours.h5"),
        "load: plain h5py, unchecked": partial(h5py_load, "h5py.h5", A.shape),
        "load: plain h5py, our file": partial(h5py_load, "ours.h5", A.shape),
        "load: binsparse, unchecked": partial(bsp.load, "ours.h5", check=False),
        "load: binsparse, mmap unchecked": partial(bsp.load, "ours.h5", mmap=True, check=False),
        "load: h5py and np.memmap": partial(h5py_map, "ours.h5", A.shape),
        "load: load_npz": partial(scipy.sparse.load_npz, "plain.npz"),
        "load: mmread": partial(mmread, "text.mtx"),
        "load: a copy in memory": A.copy,
        "load gzip: binsparse": partial(bsp.load, "ours-gzip.h5"),
        "load gzip: plain h5py": partial(h5py_load, "ours-gzip.h5", A.shape),
        "load gzip: load_npz": partial(scipy.sparse.load_npz, "gzip.npz"),
    }
    if "save: AnnData" in peers:
        loads["load: AnnData"] = partial(anndata_load, "anndata.h5")
    loads = {name: Entry(load, same) for name, load in loads.items()}
    with ExitStack() as closing:
        scipy.sparse.save_npz("plain.npz", A, compressed=False)
        theirs = pypi_entries(pypi_python, closing) if pypi_python else [{}, {}]
        times = race(saves | theirs[0], memory=4 * nbytes(A))
        if hasattr(os, "sync"):
            os.sync()  # So that the loads do not share the cores with writeback.
        times |= race(loads | theirs[1], rounds=15, memory=4 * nbytes(A))
    sizes = {name: os.path.getsize(path) for name, (path, *_) in peers.items()}
    return times, sizes, extra_memory(A) if sys.platform == "linux" else {}


def extra_memory(A):
    peaks = {}
    for label, path, compression in (("", "ours.h5", None), (" gzip", "ours-gzip.h5", "gzip")):
        peaks[f"load{label}"] = in_fresh_process("", f"A = bsp.load({path!r})")[1] - nbytes(A)
        save = f"bsp.save('new.h5', A, compression={compression!r})"
        peaks[f"save{label}"] = in_fresh_process("A = bsp.load('ours.h5')", save)[1]
    return peaks


def report(results, with_targets):
    names = list(results)
    times, sizes, peaks = ([result[part] for result in results.values()] for part in range(3))
    ratios = []
    for ours, peer, target in RATIOS:
        if peer in times[0]:
            each = [one[peer] / one[ours] for one in times]
            mean = geometric_mean(each)
            verdict = ""
            if target and with_targets:
                verdict = f"{target}×, {'met' if mean >= target else '**missed**'}"
            ratios.append(
                [
                    ours,
                    peer.partition(": ")[2],
                    *(f"{x:.3g}×" for x in each),
                    f"**{mean:.3g}×**",
                    verdict,
                ]
            )
    parts = [
        f"Measured on {machine()}.",
        table(["ours", "against", *names, "geometric mean", "target"], ratios),
        table(
            ["time", *names],
            [[key, *(duration(one[key]) for one in times)] for key in sorted(times[0])],
        ),
        table(
            ["file size, MB", *names],
            [[key, *(f"{one[key] / 1e6:.1f}" for one in sizes)] for key in sizes[0]],
        ),
        table(
            ["peak memory beyond the arrays, MB", *names],
            [[key, *(f"{one[key] / 1e6:.0f}" for one in peaks)] for key in peaks[0]],
        ),
    ]
    return "\n\n".join(parts)


def chart(results, path):
    from matplotlib.figure import Figure

    times = [result[0] for result in results.values()]
    means = {key: geometric_mean([one[key] for one in times]) for key in times[0]}
    figure = Figure((10, 4.6), 100, layout="constrained")
    grid = figure.subplots(2, 2, height_ratios=[2, 1])
    for axes, task in zip(grid.flat, ("load", "save", "load gzip", "save gzip"), strict=True):
        shown = {
            key.partition(": ")[2]: means[key]
            for key in sorted(means, key=means.get)
            if key.startswith(f"{task}:") and key not in NOT_CHARTED
        }
        colours = ["#1b6ca8" if name.startswith("binsparse") else "#b8bec5" for name in shown]
        # One very slow peer would flatten the rest, so its bar is cut off.
        limit = min(max(shown.values()), 5 * sorted(shown.values())[-2])
        bars = axes.barh(list(shown), [min(x, limit) for x in shown.values()], color=colours)
        labels = [duration(x) + (" (cut off)" if x > limit else "") for x in shown.values()]
        axes.bar_label(bars, labels, padding=3, fontsize=9)
        axes.set(xlim=(0, 1.45 * limit), xticks=[])
        axes.set_title(task, loc="left", fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"geometric mean over {', '.join(results)}; shorter is better", fontsize=9)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="a matrix of your own, in any format that we read")
    parser.add_argument(
        "--pypi-python",
        default=os.environ.get("BINSPARSE_PYPI_PYTHON"),
        help="a Python that has the PyPI package binsparse, and SciPy",
    )
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--chart", type=Path, help="where to write a PNG")
    parser.add_argument("--publish", action="store_true", help="update the docs' table and chart")
    arguments = parser.parse_args()
    makers = {name: partial(make, arguments.scale) for name, make in WORKLOADS.items()}
    if arguments.file:
        makers = {Path(arguments.file).name: partial(bsp.load, arguments.file, format="CSR")}
    python = arguments.pypi_python and os.path.abspath(arguments.pypi_python)
    results = {}
    for name, make in makers.items():
        A = make()
        print(f"{name}: {A.shape}, {A.nnz:,} entries of {A.dtype}", file=sys.stderr)
        with scratch_folder():
            results[name] = measure(A, python)
    print(text := report(results, with_targets=not arguments.file and arguments.scale == 1))
    if arguments.publish:
        publish("compare", text)
    if picture := arguments.chart or (arguments.publish and HERE.parent / "docs/images/speed.png"):
        chart(results, picture)


if __name__ == "__main__":
    main()
