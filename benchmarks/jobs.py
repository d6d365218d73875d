"""The jobs beside a plain load and save. Each gives our speed over a peer's, by job and peer."""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import h5py
import numpy as np
import scipy.io
from harness import Entry, equals, evict, h5py_load, h5py_save, nbytes, race, remove

import binsparse as bsp

H5PY = "plain h5py, unchecked"
SIZES = {"10 kB": 1e4, "100 kB": 1e5, "1 MB": 1e6, "10 MB": 1e7, "70 MB": 7e7}
LATENCY_SECONDS = 0.02


def ratio(ours, peer, verify, rounds=7, before=lambda: None, **options):
    entries = {"ours": Entry(ours, verify, before), "peer": Entry(peer, verify, before)}
    times = race(entries, rounds, **options)
    return times["peer"] / times["ours"]


def both_loads(A):
    bsp.save("ours.h5", A)
    h5py_save("h5py.h5", A)
    return partial(bsp.load, "ours.h5"), partial(h5py_load, "h5py.h5", A.shape)


def mmread(path):
    return scipy.io.mmread(path, spmatrix=False).tocsr()


def sizes(A):
    """The first rows of the matrix."""
    ratios = {}
    for label, size in SIZES.items():
        part = A[: max(int(A.shape[0] * size / nbytes(A)), 1)]
        speed = ratio(*both_loads(part), equals(part), 21, memory=int(4 * size))
        ratios[f"load {label}", H5PY] = speed
    return ratios


def cold(A):
    if not hasattr(os, "posix_fadvise"):
        return {}
    before = partial(evict, "ours.h5", "h5py.h5")
    return {("load, cold cache", H5PY): ratio(*both_loads(A), equals(A), 7, before)}


def as_csc(A):
    ours, peer = both_loads(A)
    speed = ratio(partial(ours, format="CSC"), lambda: peer().tocsc(), equals(A), 5)
    return {("load a CSR file as CSC", "h5py, then `tocsc`"): speed}


def columns(A):
    import anndata

    chosen = np.sort(np.random.default_rng(0).choice(A.shape[1], 100, replace=False))
    bsp.save("ours.h5", A)
    with h5py.File("anndata.h5", "w") as file:
        anndata.io.write_elem(file, "X", A)
    with bsp.open("ours.h5") as ours, h5py.File("anndata.h5") as file:
        lazy, backed, same = ours["/"], anndata.io.sparse_dataset(file["X"]), equals(A[:, chosen])
        entries = {
            "ours": Entry(lambda: lazy[:, chosen], same),
            "AnnData, backed": Entry(lambda: backed[:, chosen], same),
            "our whole load": Entry(partial(bsp.load, "ours.h5"), equals(A)),
        }
        times = race(entries, 5)
    mine = times.pop("ours")
    return {("100 columns of a CSR file", peer): time / mine for peer, time in times.items()}


def web(A):
    def get():
        with urlopen(url) as response:
            return response.read()

    def is_whole(data):
        assert data == Path("ours.h5").read_bytes()

    bsp.save("ours.h5", A)
    command = [sys.executable, Path(__file__).with_name("web_server.py"), str(LATENCY_SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"{server.stdout.readline().strip()}/ours.h5"
            ours = Entry(partial(bsp.load, url), equals(A))
            times = race({"ours": ours, "peer": Entry(get, is_whole)}, 5)
        finally:
            server.kill()
    return {("load over HTTP, 20 ms away", "one GET of the file"): times["peer"] / times["ours"]}


def text(A):
    same = equals(A)
    saves = {"ours.mtx": bsp.save, "scipy.mtx": partial(scipy.io.mmwrite, symmetry="general")}
    writes = race(
        {
            path: Entry(
                partial(save, path, A), lambda _, p=path: same(mmread(p)), partial(remove, path)
            )
            for path, save in saves.items()
        },
        3,
    )
    remove("scipy.mtx")
    bsp.save("ours.tns", A.tocoo().reshape((math.gcd(A.shape[0], 1000), -1, A.shape[1])))
    os.sync()
    entries = {
        "mtx": Entry(partial(bsp.load, "ours.mtx"), same),
        "tns": Entry(partial(bsp.load, "ours.tns"), lambda got: same(got.reshape(A.shape))),
        "mmread": Entry(partial(scipy.io.mmread, "ours.mtx", spmatrix=False), same),
        "tocsr": Entry(partial(mmread, "ours.mtx"), same),
    }
    reads = race(entries, 3)
    length = os.path.getsize("ours.tns") / os.path.getsize("ours.mtx")
    return {
        ("read .mtx", "`mmread`"): reads["mmread"] / reads["mtx"],
        ("write .mtx", "`mmwrite`"): writes["scipy.mtx"] / writes["ours.mtx"],
        ("read a 3-D .tns, per byte", "`mmread`, then `tocsr`"): length
        * reads["tocsr"]
        / reads["tns"],
    }


JOBS = {job.__name__: job for job in (sizes, cold, as_csc, columns, web, text)}
