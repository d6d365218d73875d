"""Seeded matrices of about 20 million entries at scale 1."""

import numpy as np
import scipy.sparse


def _from_keys(keys, shape, values):
    """CSR from flat positions, which may repeat."""
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    pointers = keys.searchsorted(np.arange(shape[0] + 1) * shape[1]).astype(np.int32)
    columns = (keys % shape[1]).astype(np.int32)
    return scipy.sparse.csr_array((values(keys.size), columns, pointers), shape=shape)


def counts(scale=1.0):
    """Single-cell counts: 100,000 cells by 30,000 genes, of which a few are far more common."""
    rng, shape = np.random.default_rng(1), (int(100_000 * scale), 30_000)
    rows = np.repeat(np.arange(shape[0]), rng.integers(100, 313, shape[0]))
    genes = rng.permutation(shape[1])[(rng.random(rows.size) ** 3 * shape[1]).astype(np.int32)]
    return _from_keys(rows * shape[1] + genes, shape, lambda n: rng.geometric(0.5, n).astype("f4"))


def stencil(scale=1.0):
    """A 27-point stencil on a 90 x 90 x 90 grid, with random values."""
    side = round(90 * scale ** (1 / 3))
    line = scipy.sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    A = scipy.sparse.kron(scipy.sparse.kron(line, line, "csr"), line, "csr")
    A.sort_indices()
    values = np.random.default_rng(2).random(A.nnz)
    indices = A.indices.astype(np.int32), A.indptr.astype(np.int32)
    return scipy.sparse.csr_array((values, *indices), shape=A.shape)


def graph(scale=1.0):
    """2 million nodes with skewed degrees; every value is 1."""
    rng, nodes = np.random.default_rng(3), int(2_000_000 * scale)
    names = rng.permutation(nodes)
    ends = [names[(rng.random(10 * nodes) ** 2 * nodes).astype(np.int32)] for _ in range(2)]
    return _from_keys(ends[0] * nodes + ends[1], (nodes, nodes), np.ones)


WORKLOADS = {"counts": counts, "stencil": stencil, "graph": graph}
