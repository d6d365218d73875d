"""Times the PyPI package of our name, in its own environment, one request a line."""

import os
import sys
import time

import numpy as np
import scipy.sparse
from binsparse.conversions.scipy import from_scipy, to_scipy

import binsparse as peer

A = scipy.sparse.load_npz("plain.npz")
peer.save_binsparse(from_scipy(A), "pypi.h5")
print("ready", flush=True)
for request in sys.stdin:
    if os.path.exists("pypi-new.h5"):
        os.remove("pypi-new.h5")
    start = time.perf_counter()
    if request.strip() == "save":
        peer.save_binsparse(from_scipy(A), "pypi-new.h5")
        seconds, B = time.perf_counter() - start, to_scipy(peer.load_binsparse("pypi-new.h5"))
    else:
        B = to_scipy(peer.load_binsparse("pypi.h5"))
        seconds = time.perf_counter() - start
    assert all(
        np.array_equal(getattr(A, x), getattr(B, x), True) for x in ("data", "indices", "indptr")
    )
    del B
    print(seconds, flush=True)
