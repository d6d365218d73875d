"""Archives of matrices in text, such as the problems of the SuiteSparse Matrix Collection."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from binsparse import formats
from binsparse.blocks.types import text_array
from binsparse.errors import FormatError, listing, located
from binsparse.formats import problem
from binsparse.formats.archives import MATRIX_MARKET, ArchivePlace
from binsparse.formats.base import Contents, Foreign, Probe, main_of
from binsparse.formats.name_lists import read_lines
from binsparse.formats.text import matrix_market, streams
from binsparse.lazy.stored import Stored
from binsparse.runtime.memory import Array

ENDING = re.compile(r"\.(mtx|rb|txt)(\.(gz|bz2|xz))?$", re.IGNORECASE)
RULE = re.compile(r"^%-{8,}$\n?", re.MULTILINE)


def _stem(place: ArchivePlace) -> str:
    return ENDING.sub("", place.basename)


def _is_main(place: ArchivePlace) -> bool:
    return place.path.split("/")[-2:-1] == [_stem(place)]


def _is_matrix(place: ArchivePlace) -> bool:
    """The collection also comes with its main matrices in the Rutherford-Boeing format."""
    return place.has_suffix(*MATRIX_MARKET) or (place.has_suffix(".rb") and _is_main(place))


def _matrix(place: ArchivePlace, probe: Probe) -> Stored:
    if place.has_suffix(*MATRIX_MARKET):
        return matrix_market.matrix(lambda: streams.decompressed(place.open()), probe.text)
    member = replace(probe, opened=place.open())
    format = formats.recognise(member)
    if not (matrix := format and format.open(member).matrices.get("")):
        raise FormatError(f"{place.path} is not a Rutherford-Boeing file that we read")
    return matrix


def _places(folder: ArchivePlace) -> dict[str, ArchivePlace]:
    """Each matrix by its stem, or by its path where an earlier one has that stem."""
    found: dict[str, ArchivePlace] = {}
    for place in map(ArchivePlace(folder.archive).child, folder.archive.members):
        if _is_matrix(place):
            found[place.path if _stem(place) in found else _stem(place)] = place
    return found


def matrices(folder: ArchivePlace, probe: Probe) -> dict[str, Stored]:
    return {key: _matrix(place, probe) for key, place in _places(folder).items()}


def _metadata(attrs: Mapping[str, object]) -> dict[str, object]:
    """The collection's comment has a block of fields, and perhaps one of notes, between rules."""
    blocks = RULE.split(str(attrs.get("comment", "")))
    fields, notes, *_ = *(re.sub(r"(?m)^% ?", "", block) for block in blocks[1:]), "", ""
    found: dict[str, object] = {}
    for key, value in re.findall(r"(?m)^(\w+): *(.+)$", fields):
        if key in problem.METADATA:
            found[key] = int(value) if key == "id" and re.fullmatch(r"\d{1,18}", value) else value
    if title := re.search(r"(?m)^\[(.*)\]$", fields):
        found["title"] = title[1]
    if notes.startswith("notes:"):
        found["notes"] = notes.removeprefix("notes:").strip("\n")
    return found if "name" in found else {}


def _text(place: ArchivePlace) -> Array:
    """The collection pads the rows of a text with blanks."""
    with located(place.name), closing(place.open()) as opened:
        return text_array([line.rstrip() for line in read_lines(opened)])


def _recognises(probe: Probe) -> bool:
    return isinstance(probe.opened.place, ArchivePlace) and not (probe.opened.data or probe.root)


def _contents(probe: Probe) -> Contents:
    folder = probe.opened.place
    assert isinstance(folder, ArchivePlace)
    places, found = _places(folder), matrices(folder, probe)
    if not places:
        if any(path.startswith("xl/workbook.") for path in folder.archive.members):
            raise FormatError("this is an Excel workbook, which is not read; save it as CSV UTF-8")
        files = listing(folder.archive.data_files(), 5)
        raise FormatError(f"the archive holds {files}; unpack it, and name one file or folder")
    top = ArchivePlace(folder.archive)
    others = {path: top.child(path) for path in folder.archive.members}
    others = {path: one for path, one in others.items() if not _is_matrix(one)}
    keys = {place.path: key for key, place in places.items()}
    mains = [key for key, one in places.items() if _is_main(one)]
    carried: list[str] = []
    for main in mains:
        home, prefix = top.child(places[main].path.rpartition("/")[0]), f"{_stem(places[main])}_"
        parts: dict[str, problem.ProblemPart] = {}
        for place in (home.child(name) for name in home.names() if name.startswith(prefix)):
            name = _stem(place).removeprefix(prefix)
            if place.path in keys:
                parts[name] = found[keys[place.path]]
                carried.append(keys[place.path])
            elif place.path in others and ENDING.search(place.basename):
                parts[name] = partial(_text, others.pop(place.path))
        found[main] = problem.whole(found[main], parts, _metadata)
    names = [place.basename for place in others.values() if not place.basename.startswith(".")]
    # An archive of several problems has no main one.
    return Contents(found, main_of(mains or found), names.copy, carried=carried)


FORMAT = Foreign("archive", (*streams.with_codecs(".tar"), ".tgz"), _recognises, _contents)
