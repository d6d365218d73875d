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
import jobs
import scipy.io
import scipy.sparse
from harness import (
    Entry,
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
#: Ours, and the peer whose time is divided by ours.
RATIOS = [
    ("load: binsparse", "load: plain h5py, unchecked"),
    ("load: binsparse", "load: PyPI binsparse"),
    ("load: binsparse", "load: AnnData"),
    ("load: binsparse", "load: load_npz"),
    ("load: binsparse", "load: mmread"),
    ("load: binsparse", "load: a copy in memory"),
    ("load: binsparse, unchecked", "load: plain h5py, unchecked"),
    ("load: binsparse, mmap unchecked", "load: plain h5py, unchecked"),
    ("load compressed: binsparse, gzip", "load compressed: plain h5py, gzip"),
    ("load compressed: binsparse, gzip", "load compressed: load_npz"),
    ("load compressed: binsparse, zstd", "load compressed: plain h5py, gzip"),
    ("load compressed: binsparse, packed", "load compressed: plain h5py, gzip"),
    ("save: binsparse", "save: plain h5py"),
    ("save: binsparse", "save: PyPI binsparse"),
    ("save: binsparse", "save: AnnData"),
    ("save: binsparse", "save: save_npz"),
    ("save compressed: binsparse, gzip", "save compressed: plain h5py, gzip"),
    ("save compressed: binsparse, gzip", "save compressed: save_npz"),
    ("save compressed: binsparse, zstd", "save compressed: plain h5py, gzip"),
    ("save compressed: binsparse, packed", "save compressed: plain h5py, gzip"),
]
CHARTED = ("load", "save", "load compressed", "save compressed")


def writers(A):
    """For each peer, its file, how it saves, and how that file is read back."""
    plain = partial(h5py_load, shape=A.shape)
    gzip = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    npz = scipy.sparse.save_npz, scipy.sparse.load_npz
    peers = {
        "save: binsparse": ("ours.h5", bsp.save, plain),
        "save: plain h5py": ("h5py.h5", h5py_save, plain),
        "save: save_npz": ("plain.npz", partial(npz[0], compressed=False), npz[1]),
        "save compressed: binsparse, gzip": (
            "gzip.h5",
            partial(bsp.save, compression="gzip"),
            plain,
        ),
        **{
            f"save compressed: binsparse, {name}": (
                f"{name}.h5",
                partial(bsp.save, compression=name),
                bsp.load,
            )
            for name in ("zstd", "packed")
        },
        "save compressed: plain h5py, gzip": ("h5py-gzip.h5", partial(h5py_save, **gzip), plain),
        "save compressed: save_npz": ("gzip.npz", *npz),
    }
    if importlib.util.find_spec("anndata"):
        importlib.import_module("anndata")  # So that no timing includes it.
        peers["save: AnnData"] = ("anndata.h5", anndata_save, anndata_load)
    return peers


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


def measure(A, pypi_python, rounds):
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
        "load: binsparse, unchecked": partial(bsp.load, "ours.h5", check=False),
        "load: binsparse, mmap unchecked": partial(bsp.load, "ours.h5", mmap=True, check=False),
        "load: load_npz": partial(scipy.sparse.load_npz, "plain.npz"),
        "load: mmread": partial(jobs.mmread, "text.mtx"),
        "load: a copy in memory": A.copy,
        "load compressed: binsparse, gzip": partial(bsp.load, "gzip.h5"),
        "load compressed: binsparse, zstd": partial(bsp.load, "zstd.h5"),
        "load compressed: binsparse, packed": partial(bsp.load, "packed.h5"),
        "load compressed: plain h5py, gzip": partial(h5py_load, "gzip.h5", A.shape),
        "load compressed: load_npz": partial(scipy.sparse.load_npz, "gzip.npz"),
    }
    if "save: AnnData" in peers:
        loads["load: AnnData"] = partial(anndata_load, "anndata.h5")
    loads = {name: Entry(load, same) for name, load in loads.items()}
    with ExitStack() as closing:
        scipy.sparse.save_npz("plain.npz", A, compressed=False)
        bsp.save("text.mtx", A)
        theirs = pypi_entries(pypi_python, closing) if pypi_python else [{}, {}]
        times = race(saves | theirs[0], rounds, memory=4 * nbytes(A))
        if hasattr(os, "sync"):
            os.sync()  # So that the loads do not share the cores with writeback.
        times |= race(loads | theirs[1], 2 * rounds - 1, memory=4 * nbytes(A))
    sizes = {name: os.path.getsize(path) for name, (path, *_) in peers.items()}
    return times, sizes, extra_memory(A) if sys.platform == "linux" else {}


def extra_memory(A):
    peaks = {}
    for compression in (None, "gzip", "zstd", "packed"):
        path = f"{compression or 'ours'}.h5"
        label = f", {compression}" if compression else ""
        peaks[f"load{label}"] = in_fresh_process("", f"A = bsp.load({path!r})")[1] - nbytes(A)
        save = f"bsp.save('new.h5', A, compression={compression!r})"
        peaks[f"save{label}"] = in_fresh_process("A = bsp.load('ours.h5')", save)[1]
    return peaks


def speed_ratios(times):
    return {
        (ours.replace(": binsparse", ""), peer.partition(": ")[2]): times[peer] / times[ours]
        for ours, peer in RATIOS
        if peer in times
    }


def ratio_table(ratios):
    rows = []
    for job in next(iter(ratios.values())):
        each = [one[job] for one in ratios.values()]
        rows.append([*job, *(f"{x:.3g}×" for x in each), f"**{geometric_mean(each):.3g}×**"])
    return table(["ours", "against", *ratios, "geometric mean"], rows)


def details(results):
    def megabytes(size):
        return f"{size / 1e6:.1f}"

    titles = "time", "file size, MB", "peak memory beyond the arrays, MB"
    for title, show, parts in zip(
        titles, (duration, megabytes, megabytes), zip(*results.values(), strict=True), strict=True
    ):
        rows = [[key, *(show(one[key]) for one in parts)] for key in sorted(parts[0])]
        yield table([title, *results], rows)


def chart(results, path):
    from matplotlib.figure import Figure

    times = [result[0] for result in results.values()]
    means = {key: geometric_mean([one[key] for one in times]) for key in times[0]}
    figure = Figure((10, 4.6), 100, layout="constrained")
    grid = figure.subplots(2, 2, height_ratios=[9, 5])
    for axes, task in zip(grid.flat, CHARTED, strict=True):
        shown = {
            key.partition(": ")[2]: means[key]
            for key in sorted(means, key=means.get)
            if key.startswith(f"{task}:")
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
    parser.add_argument("--all", action="store_true", help="every other job too")
    parser.add_argument("--only", nargs="+", choices=jobs.JOBS, help="these other jobs alone")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--chart", type=Path, help="where to write a PNG")
    parser.add_argument("--publish", action="store_true", help="update the docs' table and chart")
    arguments = parser.parse_args()
    makers = {name: partial(make, arguments.scale) for name, make in WORKLOADS.items()}
    if arguments.file:
        makers = {Path(arguments.file).name: partial(bsp.load, arguments.file, format="CSR")}
    python = arguments.pypi_python and os.path.abspath(arguments.pypi_python)
    results, ratios = {}, {}
    for name, make in makers.items():
        A = make()
        print(f"{name}: {A.shape}, {A.nnz:,} entries of {A.dtype}", file=sys.stderr)
        ratios[name] = {}
        if not arguments.only:
            with scratch_folder():
                results[name] = measure(A, python, arguments.rounds)
            ratios[name] = speed_ratios(results[name][0])
        for job in arguments.only or (jobs.JOBS if arguments.all else ()):
            with scratch_folder():
                ratios[name] |= jobs.JOBS[job](A)
    print(text := f"Measured on {machine()}.\n\n{ratio_table(ratios)}")
    if not results:
        return
    print("", *details(results), sep="\n\n")
    if arguments.publish:
        publish("compare", text)
    if picture := arguments.chart or (arguments.publish and HERE.parent / "docs/images/speed.png"):
        chart(results, picture)


if __name__ == "__main__":
    main()
