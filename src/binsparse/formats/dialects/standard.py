"""The specification itself, and what is forgiven whoever the writer was."""

from __future__ import annotations

import re

from binsparse.containers.headers import KEY
from binsparse.errors import FormatError, brief, listing
from binsparse.formats.dialects.draft import Dialect, Draft
from binsparse.model.descriptor import KNOWN_KEYS, VERSION, parse_layout
from binsparse.model.raw_tensor import RawTensor

# "0.1" was the right form until the specification took up SemVer.
VERSION_FORM = re.compile(r"(\d{1,9})\.(\d{1,9})(\.\d+([-+][0-9A-Za-z.+-]+)?)?")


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


def forgive_common(draft: Draft) -> None:
    """The last step for every dialect."""
    descriptor = draft.descriptor
    is_newer = _is_newer(draft)
    # The 2024 text's optional `attributes` count the diagonal, which the arrays already show.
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


def note_arrays(draft: Draft, raw: RawTensor) -> None:
    """Departures that show once the arrays are known."""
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


DIALECT = Dialect("standard", lambda draft: True, lambda draft: None)
