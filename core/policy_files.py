"""A policy as one safetensors file, with a checksum, since that format has none."""

import json
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from .files import replacing
from .migrations import with_input_gains
from .types import Arrays, Snapshot


class DamagedPolicyError(Exception):
    """A policy's file does not hold what was written to it."""


def write_policy(path: Path, snapshot: Snapshot) -> None:
    # One entry, because safetensors writes several in an order that changes from run to run.
    facts = {"updates": snapshot.version, "crc32": checksum(snapshot.online)}
    data = safetensors.numpy.save(snapshot.online, {"rollick": json.dumps(facts)})
    with replacing(path) as file:
        file.write(data)


def read_policy(path: Path) -> tuple[Snapshot, bool]:
    """Give the policy, and whether the file had a checksum to prove it by."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            weights = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
        facts = json.loads(metadata["rollick"]) if "rollick" in metadata else metadata
        version, expected = int(facts["updates"]), facts.get("crc32")
        if "rollick" in metadata and expected != checksum(weights):
            raise DamagedPolicyError("its checksum is wrong")
        weights = with_input_gains(weights)
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError) as error:
        raise DamagedPolicyError(repr(error)) from error
    return Snapshot(version, weights, weights), expected is not None


def checksum(weights: Arrays) -> int:
    crc = 0
    for name, array in sorted(weights.items()):
        crc = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return crc
