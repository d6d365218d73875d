"""A descriptor as read from the file, and the normalisation that all dialects share."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from binsparse.blocks.checksums import Verified, verify
from binsparse.blocks.sources import Source
from binsparse.containers.base import Dataset, Group, HeaderText
from binsparse.containers.headers import (
    DESCRIPTOR_CRC_KEY,
    KEY,
    TREE_KEY,
    decode_json,
    document_crc,
)
from binsparse.errors import FormatError, brief, decoding, listing
from binsparse.model.descriptor import KNOWN_KEYS, VERSION, parse_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits
from binsparse.runtime.call import current

#: Early writers kept the JSON in a dataset of one of these names.
HEADER_DATASETS = (KEY, "descriptor", "metadata")

# "0.1" was the right form until the specification took up SemVer.
VERSION_FORM = re.compile(r"(\d{1,9})\.(\d{1,9})(\.\d+([-+][0-9A-Za-z.+-]+)?)?")


@dataclass
class Draft:
    group: Group
    descriptor: dict[str, Any]
    attrs: dict[str, Any]
    #: "fixed", "variable", "array" or "text" for an attribute; else "dataset <name>".
    storage: str
    wrapped: bool
    #: Each way in which the file departs from the specification.
    departures: list[str]
    opened: dict[str, Group | Dataset | None]
    text: str
    #: Whether this is the main matrix of a SuiteSparse problem, whose texts may label its axes.
    is_problem: bool = False
    #: Harmless departures, which every reader accepts.
    remarks: list[str] = field(default_factory=list)
    datasets: dict[str, Dataset] = field(default_factory=dict)
    #: The arrays by their standard names. None stands for one that is missing.
    sources: dict[str, Source | None] = field(default_factory=dict)

    def find(self, name: str) -> Source | None:
        if name not in self.sources:
            dataset = self.opened.get(name) or self.group.get(name)
            self.sources[name] = None
            if isinstance(dataset, Dataset):
                if len(dataset.shape) != 1:
                    raise FormatError(f"array {name!r} has shape {dataset.shape}, not one axis")
                self.datasets[name], self.sources[name] = dataset, dataset.source()
        return self.sources[name]

    @property
    def types(self) -> dict[str, Any]:
        types = self.descriptor.get("data_types")
        if not isinstance(types, dict):
            raise FormatError(f"data_types must be an object, not {brief(types)}")
        return types

    def rename(self, names: dict[str, str]) -> None:
        """Give arrays new names, all at once, so that two may be swapped."""
        moved = {new: (self.find(old), self.types.pop(old, None)) for old, new in names.items()}
        datasets = {new: self.datasets.pop(old, None) for old, new in names.items()}
        for new, (source, label) in moved.items():
            self.sources[new] = source
            if label is not None:
                self.types[new] = label
            if dataset := datasets[new]:
                self.datasets[new] = dataset

    def count_values(self) -> None:
        """Supply the count that some writers leave out."""
        if "number_of_stored_values" not in self.descriptor:
            self.departures.append("the descriptor has no number_of_stored_values")
            if (values := self.find("values")) is None:
                raise FormatError("array 'values' is missing")
            pairs = str(self.types.get("values")).startswith("complex")
            self.descriptor["number_of_stored_values"] = values.size // (2 if pairs else 1)

    def has_checksum(self) -> bool:
        """Return whether `values` has a checksum, which no other implementation writes."""
        return isinstance(self.find("values"), Verified)

    def comes_before(self, first: str, second: str) -> bool:
        """Compare two keys' order in the descriptor, often the only clue to the writer."""
        keys = list(self.descriptor)
        return first in keys and second in keys and keys.index(first) < keys.index(second)


@dataclass(frozen=True)
class Dialect:
    """How to detect and translate one writer's variant of Binsparse."""

    name: str
    recognises: Callable[[Draft], bool]
    #: Rewrites the draft in the standard form, and records each departure.
    translate: Callable[[Draft], None]


def _header_dataset(group: Group) -> HeaderText | None:
    """Find a descriptor stored as a dataset. Check its text, as "metadata" is a common name."""
    if group.kind != "hdf5" or not group.has("values") or group.header(TREE_KEY):
        return None
    for name in HEADER_DATASETS:
        dataset = group.get(name)
        if not isinstance(dataset, Dataset) or dataset.dtype is None:
            continue
        is_text = dataset.dtype.kind in "SO" and not dataset.shape
        is_bytes = dataset.dtype.kind in "iu" and dataset.dtype.itemsize == len(dataset.shape) == 1
        if is_text or (is_bytes and dataset.shape[0] <= limits.DESCRIPTOR_BYTES):
            limits.check_descriptor_size(dataset.dtype.itemsize)
            array = dataset.read()
            data = array.item().encode() if array.dtype.kind == "O" else array.tobytes()
            if b'"data_types"' in data:
                return HeaderText(data, f"dataset {name}")
    return None


def find_header(group: Group) -> HeaderText | None:
    return group.header(KEY) or _header_dataset(group)


def read_draft(group: Group, header: HeaderText) -> Draft:
    departures: list[str] = []
    text = header.data.decode("utf-8-sig", errors="replace")
    if text.count("\ufffd") > header.data.count("\ufffd".encode()):
        departures.append("the descriptor is not valid UTF-8")
    if header.storage.startswith("dataset"):
        departures.append(f"the descriptor is in the {header.storage}, not in an attribute")
    if header.storage == "array":
        departures.append("the descriptor is an array of one string, not a string")
    document = decode_json(text, "the descriptor", departures)
    # Open `values` only once, since opening is much of the time spent on a small file.
    members = {"values": group.get("values")}
    if isinstance(values := members["values"], Dataset) and current().checksums:
        with decoding("array 'values' cannot be read"):
            stored = values.stored_checksum(DESCRIPTOR_CRC_KEY)
        if stored is not None:
            verify("the descriptor", document_crc(document), stored)
    if KEY not in document:
        departures.append(f"the descriptor is not inside a {KEY!r} object")
        return Draft(group, document, {}, header.storage, False, departures, members, text)
    descriptor = document.pop(KEY)
    if not isinstance(descriptor, dict):
        raise FormatError(f"{KEY!r} must be a JSON object, not {brief(descriptor)}")
    return Draft(group, descriptor, document, header.storage, True, departures, members, text)


def _is_newer(draft: Draft) -> bool:
    if "version" not in draft.descriptor:
        raise FormatError("the descriptor has no 'version'")
    version = draft.descriptor["version"]
    if not (parts := VERSION_FORM.fullmatch(str(version))):
        raise FormatError(f"version {brief(version)} is not a version number")
    if int(parts[1]) > 0:
        raise FormatError(
            f"version {version} is newer than {VERSION}, which this release reads; upgrade it"
        )
    if not isinstance(version, str):
        draft.departures.append(f"version {version} is a number, not a string")
    if int(parts[2]) != 1:
        draft.departures.append(f"version {version} is not one that this release knows")
    return int(parts[2]) > 1


def normalise_common(draft: Draft) -> None:
    """Normalise the departures that any dialect may have. This step runs last."""
    descriptor = draft.descriptor
    is_newer = _is_newer(draft)
    # The 2024 specification's optional `attributes` has a redundant count of the diagonal.
    if isinstance(attributes := descriptor.get("attributes"), dict):
        if attributes.pop("number_of_diagonal_elements", None) and descriptor["version"] != "0.1":
            draft.departures.append("the key 'attributes' is no longer part of the descriptor")
        if not attributes:
            del descriptor["attributes"]
    if unknown := [key for key in descriptor if key not in KNOWN_KEYS]:
        if is_newer:
            raise FormatError(
                f"version {descriptor['version']} has keys that this release does not know, "
                f"and that may change the meaning: {listing(unknown)}"
            )
        draft.departures.append(f"users' keys are inside the descriptor: {listing(unknown)}")
        draft.attrs = {key: descriptor.pop(key) for key in unknown if key != KEY} | draft.attrs
    if "format" not in descriptor and "custom" in descriptor:
        draft.departures.append("the descriptor has no 'format'")
        descriptor["format"] = "custom"
    if descriptor.get("structure", "") in (None, "general"):
        draft.departures.append(f"structure is {descriptor.pop('structure')!r}, not left out")


def check_arrays(draft: Draft, raw: RawTensor) -> None:
    """Record departures in the arrays' types, and unused entries in `data_types`."""
    types = draft.types
    used = {*parse_layout(draft.descriptor).index_arrays, "values"}
    if raw.fill is not None:
        used.add("fill_value")
        values = types["values"][4:-1] if raw.element.iso else types["values"]
        if types["fill_value"] != values:
            draft.departures.append(
                f"array 'fill_value' is {types['fill_value']}, but the values are {values}"
            )
    if unused := [name for name in types if name not in used]:
        draft.departures.append(f"data_types lists arrays that are not used: {listing(unused)}")
    for name, dataset in draft.datasets.items():
        if "bint8" in str(types.get(name)) and dataset.dtype != "uint8":
            draft.departures.append(f"array {name!r} keeps bint8 as {dataset.dtype}, not uint8")


STANDARD = Dialect("standard", lambda draft: True, lambda draft: None)
