"""The last step of writing a tensor: its fill value and its descriptor."""

from __future__ import annotations

from functools import partial

from binsparse.blocks.writer import ArrayWriter
from binsparse.containers.base import Compression, Group
from binsparse.containers.headers import KEY, encode_json
from binsparse.formats.dialects.profiles import Profile
from binsparse.model.descriptor import describe
from binsparse.model.raw_tensor import RawTensor


def array_writer(group: Group, compression: Compression | None) -> ArrayWriter:
    return ArrayWriter(partial(group.create_array, compression=compression))


def write_header(group: Group, raw: RawTensor, profile: Profile) -> None:
    if raw.fill is not None:
        array_writer(group, None).write("fill_value", raw.fill.reshape(1))
    text = encode_json({KEY: describe(raw, profile.version, profile.states_order), **raw.attrs})
    group.set_header(KEY, text)
    group.guard_descriptor(text)
