"""A Binsparse file to another, through the library's own representation."""

from __future__ import annotations

from dataclasses import replace

from binsparse.compliance.command import load, run, save


def binsparse_to_binsparse(source: str, out: str) -> None:
    stack, version = load(source)
    if stack.layout.name != "custom":  # The suite wants COOR for COO, and DMATR for DMAT.
        stack = replace(stack, layout=stack.layout.named())
    save(out, stack, version)


if __name__ == "__main__":
    run(binsparse_to_binsparse, "IN OUT")
