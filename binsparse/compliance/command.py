"""What the executables share."""

from __future__ import annotations

import sys
from collections.abc import Callable

from binsparse.containers import npz
from binsparse.dialects.profiles import Profile
from binsparse.errors import BinsparseError, FormatError
from binsparse.files.editing import Target
from binsparse.files.nodes import BinsparseNode
from binsparse.files.opening import ReadOptions, Session
from binsparse.files.tensor_writing import SaveOptions, write_whole
from binsparse.model.descriptor import VERSION
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read


def load(path: str) -> tuple[RawTensor, str]:
    """The root tensor, and the version to echo."""
    with Session.open(path, ReadOptions()) as session, session.at(()):
        tensor = session.root.tensor
        if not isinstance(tensor, BinsparseNode):
            raise FormatError("there is no Binsparse tensor in the root group")
        version = tensor.understood.version
        return read(tensor.raw), version if isinstance(version, str) else VERSION


def save(path: str, raw: RawTensor, version: str) -> None:
    target, profile = Target.of(path, None), Profile()
    profile.version, profile.states_order = version, False
    if path.lower().endswith(".npz"):  # Here a plain .npz means Binsparse, not SciPy.
        target.container, target.format = npz.CONTAINER, None
    target.require_container("the compliance suite")
    with target.root(keep=False) as root:
        write_whole(raw, SaveOptions(profile=profile), root)


def run(main: Callable[..., None], arguments: str) -> None:
    if len(sys.argv) - 1 != len(arguments.split()):
        sys.exit(f"usage: {main.__name__} {arguments}")
    try:
        main(*sys.argv[1:])
    except (BinsparseError, OSError) as error:
        sys.exit(f"{main.__name__}: {error}")
