"""Copy a Binsparse file by way of the library's own representation."""

from __future__ import annotations

import binsparse
from binsparse.compliance import run, save

CANONICAL_NAMES = {"COO": "COOR", "DMAT": "DMATR"}


def binsparse_to_binsparse(source: str, out: str) -> None:
    tensor = binsparse.load(source, to="tensor")
    save(out, tensor, binsparse.info(source).version, format=CANONICAL_NAMES.get(tensor.format))


if __name__ == "__main__":
    run(binsparse_to_binsparse, "IN OUT")
