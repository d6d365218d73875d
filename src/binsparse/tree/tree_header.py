"""The header that makes a group a dict or a list: its keys, their order and its plain values."""

from __future__ import annotations

import json
import re
import warnings
from typing import Any, TypeAlias

from binsparse.blocks.checksums import verify
from binsparse.containers.base import Group
from binsparse.containers.headers import (
    CRC_KEY,
    TABLE_SUFFIX,
    TREE_KEY,
    decode_json,
    document_crc,
    encode_json,
    json_crc,
)
from binsparse.errors import ConversionError, FormatError, NoListingError, brief
from binsparse.formats.dialects.draft import HEADER_DATASETS
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.storage.places import natural_order

Key: TypeAlias = str | int

TREE_VERSION = 1
DICT_START = b'{"version": 1, "type": "dict", '
SEQUENCES = ("list", "tuple")
#: A "group" was not saved from a Python object, so its members come in natural order.
KINDS = ("dict", "group", *SEQUENCES)
TENSOR_ARRAY = re.compile(rf"(values|fill_value|indices_\d+|pointers_(to_)?-?\d+)({TABLE_SUFFIX})?")
NOT_IN_HDF5 = re.compile(r"[/\0]|^\.(?=\.?$)")
# Name patterns that a file system, Zarr or our own file naming would misinterpret.
NOT_IN_FOLDERS = re.compile(
    r'[/\\:*?"<>|\x00-\x1f]|^(\.|_(?=_)|b(?=insparse(_tree)?$))|[. ]$|\.(?=(npy|json)$)',
    re.IGNORECASE,
)
LONGEST_FILE_NAME = 200


#: In HDF5, a key that matches is always its member's name, and no other key maps to that name.
OWN_NAME = re.compile(r"[A-Za-z_][\w .-]*")


def member_of(entry: Any) -> str | None:
    return entry.get("member") if isinstance(entry, dict) else None


def _is_key(key: object) -> bool:
    return isinstance(key, str | int) and not isinstance(key, bool)


class TreeHeader:
    """A group's tree header. Members that it omits, such as other tools add, are still visible."""

    def __init__(self, group: Group, holds_tensor: bool = False, kind: str | None = None) -> None:
        """Parse the group's header or, if `kind` is given, start an empty one for a new group."""
        self.group, self.holds_tensor = group, holds_tensor
        self.kind = kind or "group"
        self.attrs: dict[str, Any] = {}
        self.listed: dict[Key, Any] = {}
        self.has_header = kind not in (None, "group")
        self._count: int | None = None
        if kind is None and (header := group.header(TREE_KEY)):
            self._parse(header.data.decode(errors="replace"))
        self.is_changed = kind is not None
        self._saved_attrs = json.dumps(self.attrs)

    def _parse(self, text: str) -> None:
        document = decode_json(text, f"header {TREE_KEY!r}", [])
        if document.get("version") != TREE_VERSION:
            raise FormatError(
                f"header {TREE_KEY!r} has version {brief(document.get('version'))}, "
                f"and this release reads version {TREE_VERSION}; upgrade it"
            )
        kind, items, attrs = (document.get(key) for key in ("type", "items", "attrs"))
        if kind not in KINDS or not isinstance(items, list) or not isinstance(attrs, dict):
            raise FormatError(f"header {TREE_KEY!r} needs a type, items and attrs")
        for item in enumerate(items) if kind in SEQUENCES else items:
            is_pair = isinstance(item, list | tuple) and len(item) == 2 and _is_key(item[0])
            if not is_pair or not isinstance(member_of(item[1]), str | None):
                raise FormatError(f"header {TREE_KEY!r} has the bad item {brief(item)}")
            if "/" in (name := member_of(item[1]) or ""):
                raise FormatError(f"header {TREE_KEY!r}: {name!r} cannot name a member")
            self.listed[item[0]] = item[1]
        # The checksum is inside the header, so a tool that rewrites the header can drop both.
        stored = document.pop(CRC_KEY, None)
        if stored is not None and current().checksums:
            verify(f"header {TREE_KEY!r}", document_crc(document), stored)
        self.kind, self.attrs, self.has_header = kind, attrs, True

    @property
    def is_sequence(self) -> bool:
        return self.kind in SEQUENCES

    def is_tensor_array(self, name: str) -> bool:
        could_be = TENSOR_ARRAY.fullmatch(name) or name in HEADER_DATASETS
        return self.holds_tensor and bool(could_be) and self.group.has_array(name)

    @cached_property
    def _listed_members(self) -> set[str | None]:
        return set(map(member_of, self.listed.values()))

    def _unlisted_names(self) -> list[str]:
        try:
            return self.group.other_names(self._listed_members)
        except NoListingError as error:
            if self.kind == "group" and not self.holds_tensor:
                raise
            if self.kind == "group":  # The header of a dict or a list names all its members.
                cause = "The server does not list this folder, so only its tensor is seen"
                warnings.warn(f"{error.filename}: {cause}", stacklevel=2)
            return []

    def entries(self) -> dict[Key, Any]:
        """Return every key with its entry, which is a literal or `{"member": name}`."""
        names = sorted(self._unlisted_names(), key=natural_order)
        entries = self.listed | {n: {"member": n} for n in names if not self.is_tensor_array(n)}
        if self.kind == "group" and self.listed:
            return {key: entries[key] for key in sorted(entries, key=natural_order)}
        return entries

    def count(self) -> int:
        """Return the number of keys, cached so that repeated calls do not list the group again."""
        if self._count is None:
            self._count = len(self.entries())
        return self._count

    def key_for(self, key: Key) -> Key | None:
        """Return the existing key that matches, treating 3 and "3" as equal, or None."""
        other: Key | None = str(key) if isinstance(key, int) else None
        if isinstance(key, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", key):
            other = int(key)
        for spelling in (key, other):
            if spelling in self.listed or (
                isinstance(spelling, str) and self._is_unlisted(spelling)
            ):
                return spelling
        if self.is_sequence and isinstance(key, int) and -len(self.listed) <= key < 0:
            return key + len(self.listed)
        return None

    def _is_unlisted(self, name: str) -> bool:
        if name in self._listed_members or not name or NOT_IN_HDF5.search(name) or "\\" in name:
            return False
        return self.group.has(name) and not self.is_tensor_array(name)

    def entry(self, key: Key) -> Any:
        return self.listed.get(key, {"member": key})

    def member_name(self, key: Key) -> str:
        """Return the key, escaped only as the container requires, so that other tools find it."""
        unfit = NOT_IN_FOLDERS if self.group.names_are_files else NOT_IN_HDF5
        name = unfit.sub(lambda found: f"%{ord(found[0]):02X}", str(key)) or "%"
        if self.group.names_are_files:
            name = name.encode()[:LONGEST_FILE_NAME].decode(errors="ignore")
        return name

    def free_name(self, key: Key) -> str:
        name = stem = self.member_name(key)
        copies = 1
        while self.group.has(name):
            name = f"{stem}~{(copies := copies + 1)}"
        return name

    def check_key(self, key: Key) -> None:
        if self.is_sequence and key not in range(len(self.listed) + 1):
            raise ConversionError(
                f"this group is a list of {len(self.listed)}, so it cannot take the key {key!r}"
            )
        if self.holds_tensor and TENSOR_ARRAY.fullmatch(str(key)):
            raise ConversionError(f"the name {key!r} collides with the arrays of the tensor there")

    def record(self, key: Key, entry: Any, is_new: bool = True) -> None:
        """Record an entry. Its member, if it has one, must already be written."""
        if self._count is not None:
            self._count += is_new
        self._listed_members.discard(member_of(self.listed.get(key)))
        if self.kind != "group" or entry != {"member": key} or key in self.listed:
            self.listed[key], self.is_changed = entry, True
            self._listed_members.add(member_of(entry))

    def forget(self, key: Key) -> None:
        self._count, self.is_changed = None, True
        self._listed_members.discard(member_of(self.listed.pop(key, None)))
        if self.is_sequence:
            self.listed = dict(enumerate(self.listed.values()))

    def _text(self) -> str:
        items = self.listed.values() if self.is_sequence else self.listed.items()
        document = {
            "version": TREE_VERSION,
            "type": self.kind,
            "items": list(items),
            "attrs": self.attrs,
        }
        return encode_json(document | {CRC_KEY: json_crc(encode_json(document))})

    def flush(self) -> None:
        """Write the header if it changed, unless the group does not need one."""
        is_changed = self.is_changed or json.dumps(self.attrs) != self._saved_attrs
        if is_changed and (self.has_header or self.listed or self.attrs):
            self.group.set_header(TREE_KEY, self._text())
