"""Runs in the environment of the PyPI package of our name, which cannot share ours.

For each job, it reads the file that we wrote and checks the arrays; then it writes them itself.
"""

import json
import sys

import numpy as np

import binsparse as peer

for job in json.loads(sys.stdin.read()):
    with np.load(job["arrays"]) as archive:
        expected = dict(archive)
    buffers = [expected[name] for name in job["header"]["data_types"]]
    tensor = peer.BinsparseTensor.parse(peer.InMemoryBinsparseContainer(job["header"], buffers))
    peer.save_binsparse(tensor, job["theirs"])
    seen = []
    for path in (job["ours"], job["theirs"]):
        container = peer.InMemoryBinsparseContainer()
        peer.load_binsparse(path).serialize(container)
        arrays = dict(zip(container.data_types, container.buffers, strict=True))
        seen.append((container.header, {n: (a.dtype, a.tobytes()) for n, a in arrays.items()}))
    assert seen[0] == seen[1], (job, seen)
