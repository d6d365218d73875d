"""Zip, tar and compressed files, and archives of matrices such as the SuiteSparse Collection's.

Member names are never used as file system paths.
"""

from __future__ import annotations

import io
import re
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from binsparse import containers, formats
from binsparse.blocks.types import text_array
from binsparse.containers import npy
from binsparse.errors import FormatError, decoding, listing, located
from binsparse.formats import base
from binsparse.formats.base import Contents, Foreign, Probe, main_of
from binsparse.formats.text import matrix_market, streams
from binsparse.formats.text.streams import read_lines
from binsparse.formats.torch_pt import ARCHIVE_START
from binsparse.lazy.stored import Stored
from binsparse.runtime import limits
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.file_bytes import Bytes, bytes_in
from binsparse.storage.places import HEAD_BYTES, FolderGuard, Opened, Place

TAR = re.compile(rb".{257}ustar(  )?\0", re.DOTALL)
#: HDF5, NumPy, zip and MATLAB files, whose readers seek. Text is inflated as it is read.
BINARY = re.compile(
    rb"\x89HDF|\x93NUMPY|PK\x03\x04|.{124}(\0[\x01\x02]IM|[\x01\x02]\0MI)", re.DOTALL
)
#: Non-data files: hidden files, READMEs, licences and checksums.
PAPERWORK = re.compile(r"\.|readme|licen[cs]e|(md5|sha\d+)sum|.*\.md5$", re.IGNORECASE)
MATRIX_MARKET = streams.with_codecs(".mtx")
PIECE_BYTES = 1 << 20

ENDING = re.compile(r"\.(mtx|rb|txt)(\.(gz|bz2|xz))?$", re.IGNORECASE)
RULE = re.compile(r"^%-{8,}$\n?", re.MULTILINE)


class ArchiveMember(NamedTuple):
    size: int
    open: Callable[[], IO[bytes]]
    #: The first bytes, cached if seeking back to them would be slow.
    head: bytes | None = None


class _MemberBytes(Bytes):
    """An archive member. Streams decompress incrementally; random access loads it whole."""

    def __init__(self, member: ArchiveMember) -> None:
        self.member, self.size = member, member.size

    def stream(self, start: int = 0) -> IO[bytes]:
        with decoding("the member cannot be unpacked"):
            stream = self.member.open()
            stream.seek(start)
        return stream

    def first(self, size: int) -> bytes:
        with decoding("the member cannot be unpacked"):
            return self.stream().read(size)

    @cached_property
    def whole(self) -> bytes:
        reserve(self.size, "a member of the archive")
        return self.first(self.size)

    def _read_some(self, offset: int, out: memoryview) -> int:
        part = memoryview(self.whole)[offset : offset + out.nbytes]
        out[: len(part)] = part
        return len(part)


class Archive:
    def __init__(self, name: str, members: dict[str, ArchiveMember]) -> None:
        self.name = name
        #: By path, with a slash between folders.
        self.members: dict[str, ArchiveMember] = {}
        self.folders: dict[str, set[str]] = {"": set()}
        for path, member in members.items():
            steps = [step for step in re.split(r"[/\\]", path) if step not in ("", ".")]
            limits.check_nesting(len(steps))
            # macOS adds a metadata file for every file.
            if steps and steps[0] != "__MACOSX" and not steps[-1].startswith(("._", ".DS_Store")):
                self.members["/".join(steps)] = member
                for depth, step in enumerate(steps):
                    self.folders.setdefault("/".join(steps[:depth]), set()).add(step)

    def data_files(self) -> list[str]:
        return [path for path in self.members if not PAPERWORK.match(path.rpartition("/")[2])]


class ArchivePlace(Place):
    """A file or folder in an archive."""

    def __init__(self, archive: Archive, path: str = "") -> None:
        self.archive, self.path = archive, path
        self.name = f"{archive.name}/{path}" if path else archive.name

    def child(self, name: str) -> ArchivePlace:
        return ArchivePlace(self.archive, f"{self.path}/{name}".strip("/"))

    def names(self) -> list[str]:
        return sorted(self.archive.folders.get(self.path, ()))

    def exists(self) -> bool:
        return self.path in self.archive.members or self.path in self.archive.folders

    def file(self) -> _MemberBytes:
        if self.path not in self.archive.members:
            raise FileNotFoundError(self.name)
        return _MemberBytes(self.archive.members[self.path])

    def contents(self) -> bytes:
        return self.file().whole

    def _open(self) -> _MemberBytes | None:
        return None if self.path in self.archive.folders else self.file()

    def open(self) -> Opened:
        if (data := self._open()) is None:
            return Opened(self, None)
        return Opened(self, data, data.member.head or data.first(HEAD_BYTES))

    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> AbstractContextManager[Path]:
        raise io.UnsupportedOperation("an archive is only read")


def _zip_members(opened: Opened, closing: ExitStack) -> dict[str, ArchiveMember]:
    """List a zip's files, or none for npz, torch or a corrupt zip (the npz reader reports it)."""
    if ARCHIVE_START.match(opened.head):
        return {}
    try:
        with decoding("not a valid zip archive"):
            archive = closing.enter_context(zipfile.ZipFile(opened.file.stream()))
    except FormatError:
        return {}

    def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
        # With other methods, zipfile does not bound how much one read decompresses.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(
                f"{info.filename!r} is compressed by another method than deflate; unzip it"
            )
        return archive.open(info)

    files = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    if any(info.filename.endswith(npy.SUFFIX) for info in files):
        return {}
    return {
        info.filename: ArchiveMember(info.file_size, partial(open_member, info)) for info in files
    }


def _tar_members(opened: Opened) -> dict[str, ArchiveMember]:
    def open_archive() -> tarfile.TarFile:
        return tarfile.open(fileobj=streams.decompressed(opened), mode="r:")

    def open_member(info: tarfile.TarInfo, archive: tarfile.TarFile | None = None) -> IO[bytes]:
        stream = (archive or open_archive()).extractfile(info)
        assert stream
        return stream

    members = {}
    with decoding("not a valid tar archive"), open_archive() as archive:
        for count, info in enumerate(archive):
            reserve(count * HEAD_BYTES, "the list of members")
            if info.isfile():
                head = open_member(info, archive).read(HEAD_BYTES)
                members[info.name] = ArchiveMember(info.size, partial(open_member, info), head)
        # The compressed stream's own checksum is at its end, past the last member.
        while archive.fileobj.read(PIECE_BYTES):
            pass
    return members


def _spooled(place: ArchivePlace, stream: IO[bytes], closing: ExitStack) -> Opened:
    """Copy a stream to an anonymous temporary file, for a reader that seeks."""
    file = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with decoding("cannot be unpacked"):
        while piece := stream.read(PIECE_BYTES):
            reserve(file.tell() + len(piece), "the unpacked file")
            file.write(piece)
    file.seek(0)
    closing.callback((data := bytes_in(file)).close)
    return Opened.of(place, data)


def _inflated(opened: Opened, closing: ExitStack) -> Opened:
    place = ArchivePlace(Archive(opened.place.name, {}))
    return _spooled(place, streams.decompressed(opened), closing)


def inside(opened: Opened, closing: ExitStack) -> Opened | None:
    """Unwrap an archive or compressed file, or return None if it is to be read as it is.

    The result is its only data file (unless Matrix Market), or else its first folder that branches.
    """
    is_compressed = streams.known_size(opened) is None
    if opened.head.startswith(b"PK\x03\x04"):
        if not (members := _zip_members(opened, closing)):
            return None
    elif TAR.match(head := streams.decompressed_head(opened)):
        members = _tar_members(opened)
    else:
        is_binary = BINARY.match(head) or opened.place.has_suffix(*streams.with_codecs(".mat"))
        return _inflated(opened, closing) if is_binary else None
    top = folder = ArchivePlace(Archive(opened.place.name, members))
    while len(names := folder.names()) == 1 and folder.child(names[0]).names():
        folder = folder.child(names[0])
    if containers.recognise(Opened(folder, None)):
        # Decompress once, or reading each file would decompress everything before it.
        return _inflated(opened, closing) if is_compressed else Opened(folder, None)
    files = [top.child(path) for path in top.archive.data_files()]
    if len(files) == 1 and not files[0].has_suffix(*MATRIX_MARKET):
        return _spooled(files[0], files[0].file().stream(), closing)
    return Opened(folder, None)


def _stem(place: ArchivePlace) -> str:
    return ENDING.sub("", place.basename)


def _is_main(place: ArchivePlace) -> bool:
    return place.path.split("/")[-2:-1] == [_stem(place)]


def _is_matrix(place: ArchivePlace) -> bool:
    """SuiteSparse archives may also have their main matrix in Rutherford-Boeing format."""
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
    """Return the matrices keyed by stem, or by path if the stem is already taken."""
    found: dict[str, ArchivePlace] = {}
    for place in map(ArchivePlace(folder.archive).child, folder.archive.members):
        if _is_matrix(place):
            found[place.path if _stem(place) in found else _stem(place)] = place
    return found


def text_matrices(folder: ArchivePlace, probe: Probe) -> dict[str, Stored]:
    return {key: _matrix(place, probe) for key, place in _places(folder).items()}


def _metadata(attrs: Mapping[str, object]) -> dict[str, object]:
    """Parse a SuiteSparse comment: fields, then optional notes, between lines of dashes."""
    blocks = RULE.split(str(attrs.get("comment", "")))
    fields, notes, *_ = *(re.sub(r"(?m)^% ?", "", block) for block in blocks[1:]), "", ""
    found: dict[str, object] = {}
    for key, value in re.findall(r"(?m)^(\w+): *(.+)$", fields):
        if key in base.PROBLEM_FIELDS:
            found[key] = int(value) if key == "id" and re.fullmatch(r"\d{1,18}", value) else value
    if title := re.search(r"(?m)^\[(.*)\]$", fields):
        found["title"] = title[1]
    if notes.startswith("notes:"):
        found["notes"] = notes.removeprefix("notes:").strip("\n")
    return found if "name" in found else {}


def _text(place: ArchivePlace) -> Array:
    """Read a text's lines, without the trailing blanks that SuiteSparse pads them with."""
    with located(place.name), closing(place.open()) as opened:
        return text_array([line.rstrip() for line in read_lines(opened)])


def _recognises(probe: Probe) -> bool:
    return isinstance(probe.opened.place, ArchivePlace) and not (probe.opened.data or probe.root)


def _contents(probe: Probe) -> Contents:
    folder = probe.opened.place
    assert isinstance(folder, ArchivePlace)
    places, found = _places(folder), text_matrices(folder, probe)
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
        parts: dict[str, base.ProblemPart] = {}
        for place in (home.child(name) for name in home.names() if name.startswith(prefix)):
            name = _stem(place).removeprefix(prefix)
            if place.path in keys:
                parts[name] = found[keys[place.path]]
                carried.append(keys[place.path])
            elif place.path in others and ENDING.search(place.basename):
                parts[name] = partial(_text, others.pop(place.path))
        found[main] = base.whole_problem(found[main], parts, _metadata)
    names = [place.basename for place in others.values() if not place.basename.startswith(".")]
    # An archive of several problems has no main one.
    return Contents(found, main_of(mains or found), names.copy, carried=carried)


FORMAT = Foreign("archive", (*streams.with_codecs(".tar"), ".tgz"), _recognises, _contents)
