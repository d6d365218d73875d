"""The SuiteSparse Matrix Collection's archives. Members are only read, never unpacked."""

from __future__ import annotations

import tarfile
from functools import partial
from typing import IO

from binsparse.errors import decoding
from binsparse.foreign.base import NO_MAIN, Catalogue, Foreign, Probe
from binsparse.foreign.text import matrix_market, streams

MAGIC = slice(257, 262)


def _recognises(probe: Probe) -> bool:
    return not probe.root and streams.decompressed_head(probe.opened)[MAGIC] == b"ustar"


def _catalogue(probe: Probe) -> Catalogue:
    def open_archive() -> tarfile.TarFile:
        return tarfile.open(fileobj=streams.decompressed(probe.opened), mode="r:")

    def open_member(member: tarfile.TarInfo) -> IO[bytes]:
        with decoding("not a sound tar archive"):
            stream = open_archive().extractfile(member)
        assert stream
        return stream

    others: list[str] = []
    catalogue = Catalogue(others=others.copy)
    with decoding("not a sound tar archive"), open_archive() as archive:
        members = [member for member in archive if member.isfile()]
        # The compressed stream's own checksum is at its end, past the last member.
        while archive.fileobj.read(1 << 20):
            pass
    for member in members:
        *folders, name = member.name.split("/")
        if name.lower().endswith(".mtx") and not name.startswith("._"):
            stem = name[: -len(".mtx")]
            key = member.name if stem in catalogue.matrices else stem
            catalogue.matrices[key] = matrix_market.matrix(partial(open_member, member), probe.text)
            if folders[-1:] == [stem]:
                # An archive of several problems has no main one.
                catalogue.main = key if catalogue.main is None else NO_MAIN
        elif not name.startswith("."):
            others.append(name)
    return catalogue


FORMAT = Foreign("tar", (*streams.with_codecs(".tar"), ".tgz"), _recognises, _catalogue)
