"""Text files as bytes: decompression, line ends, comments and line numbers."""

from __future__ import annotations

import bz2
import codecs
import lzma
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO, Any, NamedTuple

from isal import igzip

from binsparse.errors import ConversionError, FormatError, LimitError, decoding
from binsparse.formats.base import Output
from binsparse.kernels.text import COMMENT, count_entries
from binsparse.runtime import limits
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import reserve
from binsparse.storage.places import LocalPlace, Opened

HEAD_BYTES = 1 << 14
COMMENT_MARKS = (b"%", b"#")
COMMENT_WIDTH = 1 << 16
# Lines of numbers seldom compress better than this.
LIKELY_RATIO = 10

# The memory that Python needs for a short string and its list slot.
STRING_BYTES = 64


class Codec(NamedTuple):
    suffix: str
    magic: bytes
    open: Callable[[IO[bytes], str], Any]


CODECS = (
    Codec(".gz", b"\x1f\x8b", lambda file, mode: igzip.IGzipFile("", mode, fileobj=file, mtime=0)),
    Codec(".bz2", b"BZh", lambda file, mode: bz2.open(file, mode)),  # noqa: SIM115
    Codec(".xz", b"\xfd7zXZ\0", lambda file, mode: lzma.open(file, mode)),  # noqa: SIM115
)


def with_codecs(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + end for suffix in suffixes for end in ("", *(c.suffix for c in CODECS)))


def _codec_of(opened: Opened) -> Codec | None:
    """Detect the codec from the content, since browsers unpack downloads without renaming them."""
    return next((codec for codec in CODECS if opened.head.startswith(codec.magic)), None)


def decompressed(opened: Opened) -> IO[bytes]:
    stream, codec = opened.file.stream(), _codec_of(opened)
    return codec.open(stream, "rb") if codec else stream


def known_size(opened: Opened) -> int | None:
    return None if _codec_of(opened) else opened.file.size


def likely_size(opened: Opened) -> int:
    """Return a generous estimate of the decompressed size."""
    return opened.file.size * (LIKELY_RATIO if _codec_of(opened) else 1)


def decompressed_head(opened: Opened) -> bytes:
    if not opened.data:
        return b""
    with decoding("cannot be decompressed"):
        return decompressed(opened).read(1024)


def first_records(opened: Opened) -> bytes:
    """Return the start of the text, without comments and blank lines, for format detection."""
    if not opened.data:
        return b""
    with decoding("cannot be decompressed"):
        head = decompressed(opened).read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    lines = (COMMENT.sub(b"", line).strip() for line in head.splitlines())
    return b"".join(line + b"\n" for line in lines if line)


@contextmanager
def writing(output: Output) -> Iterator[IO[bytes]]:
    codec = next((codec for codec in CODECS if output.name.lower().endswith(codec.suffix)), None)
    if output.compress and not codec:
        raise ConversionError("to compress text, end the file's name in .gz, .bz2 or .xz")
    with output.path.open("xb") as file:
        if codec is None:
            yield file
        else:
            with codec.open(file, "wb") as packed:
                yield packed


@contextmanager
def writing_with_header(head: Callable[[], bytes], output: Output) -> Iterator[IO[bytes]]:
    """Write `head()` and yield the file. If `head()` differs afterwards, rewrite the file."""
    with writing(output) as file:
        file.write(expected := head())
        yield file
    if (final := head()) != expected:
        draft = output.path.rename(output.path.with_name(f"{output.path.name}.body"))
        with closing(LocalPlace(draft).open()) as opened, writing(output) as file:
            (body := decompressed(opened)).read(len(expected))
            file.write(final)
            shutil.copyfileobj(body, file, 1 << 20)
        draft.unlink()


def comment_lines(comment: object, mark: str) -> bytes:
    """Encode a user's text as comment lines, each starting with `mark`."""
    if not isinstance(comment, str):
        return b""
    lines = [
        mark + text[start : start + COMMENT_WIDTH]
        for line in comment.replace("\0", " ").splitlines()
        for text in [line.removeprefix(mark)]
        for start in range(0, max(len(text), 1), COMMENT_WIDTH)
    ]
    return "".join(f"{line}\n" for line in lines).encode(errors="replace")


class Line(NamedTuple):
    number: int
    fields: list[bytes]


class TextBlock(NamedTuple):
    """A block of complete lines."""

    text: bytes
    first_line: int


def _read_pieces(stream: IO[bytes], longest: int) -> Iterator[bytes]:
    """Yield blocks of whole lines. Stop with b"" at an overlong line, for the caller to report."""
    rest, after_return, at_start = b"", False, True
    while True:
        with decoding("cannot be read to its end"):
            block = stream.read(max(SIZES.parse_bytes, 4) if at_start else SIZES.parse_bytes)
        if not block:
            break
        if at_start and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise FormatError("line 1: the text is UTF-16; save it as UTF-8 or ASCII")
        block = block.removeprefix(codecs.BOM_UTF8 if at_start else b"\n" * after_return)
        at_start, after_return = False, block.endswith(b"\r")
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        cut = block.rfind(b"\n") + 1
        if len(rest) + (block.find(b"\n") if cut else len(block)) > longest:
            yield b""
            return
        if cut:
            yield b"".join([rest, memoryview(block)[:cut]])
            rest = b""
        rest += block[cut:]
    if rest:
        yield rest + b"\n"


class Lines:
    """Reads the header line by line, then the body in blocks of whole lines."""

    def __init__(self, stream: IO[bytes], longest: int | None = None) -> None:
        self._longest = longest or limits.LINE_BYTES
        self._pieces = _read_pieces(stream, self._longest)
        self._current, self._offset = b"", 0
        self._comment_bytes = 0
        #: The number of lines that `next_line` has returned.
        self.number = 0
        self.comments: list[bytes] = []

    def next_line(self) -> bytes | None:
        if self._offset == len(self._current):
            if (piece := next(self._pieces, None)) is None:
                return None
            if not piece:
                raise self.too_long(self.number + 1)
            self._current, self._offset = piece, 0
        end = self._current.index(b"\n", self._offset) + 1
        line, self._offset = self._current[self._offset : end].strip(), end
        self.number += 1
        return line

    def next_record(self) -> Line | None:
        """Return the next line that is neither blank nor a comment, collecting comments."""
        while (line := self.next_line()) is not None:
            if line.startswith(COMMENT_MARKS):
                self._comment_bytes += len(line) + 1
                limits.check_descriptor_size(self._comment_bytes)
                self.comments.append(line)
            elif line:
                return Line(self.number, COMMENT.sub(b"", line).split())
        return None

    def attrs(self) -> dict[str, str]:
        """Return the comments as attributes, keeping their % or # marks as the C tools expect."""
        if not any(line.strip(b"%#") for line in self.comments):
            return {}
        return {"comment": b"\n".join(self.comments).decode(errors="replace")}

    def pieces_from(self, line: int) -> Iterator[bytes]:
        while self.number < line - 1 and self.next_line() is not None:
            pass
        if self._offset < len(self._current):
            yield self._current[self._offset :]
        yield from self._pieces

    def numbered_from(self, line: int) -> Iterator[TextBlock]:
        for text in self.pieces_from(line):
            if not text:
                raise self.too_long(line)
            yield TextBlock(text, line)
            line += count_entries(text)[0]

    def too_long(self, line: int) -> LimitError:
        return LimitError(f"line {line} is longer than the limit of {self._longest >> 20} MiB")


def decoded(piece: TextBlock) -> str:
    try:
        return piece.text.decode()
    except UnicodeDecodeError as error:
        line = piece.first_line + piece.text.count(b"\n", 0, error.start)
        raise FormatError(f"line {line}: the text is not UTF-8; save it as UTF-8") from None


def read_lines(opened: Opened) -> list[str]:
    lines, size = list[str](), 0
    for block in Lines(decompressed(opened)).numbered_from(1):
        size += 2 * len(block.text) + STRING_BYTES * block.text.count(b"\n")
        reserve(size, "the names")
        lines += decoded(block).split("\n")[:-1]
    return lines
