"""A Binsparse file to another, through the library's own representation."""

from __future__ import annotations

from dataclasses import replace

from binsparse.compliance.command import load, run, save


def binsparse_to_binsparse(source: str, out: str) -> None:
    raw, version = load(source)
    if raw.layout.name != "custom":  # The suite wants COOR for COO, and DMATR for DMAT.
        raw = replace(raw, layout=raw.layout.named())
    save(out, raw, version)


if __name__ == "__main__":
    run(binsparse_to_binsparse, "IN OUT")
