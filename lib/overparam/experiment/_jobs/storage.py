"""A sweep's two file formats, JSON and safetensors. Both are versioned and checksummed."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from overparam.experiment.metrics import SCORES

FORMAT = 3
# The fields that hold floats, at any depth. Every other number is an integer.
FLOAT_FIELDS = {*SCORES, "block_variances", "pack_seconds", "model_fingerprint"}
FLOAT_FIELDS |= {"label_noise", "learning_rate", "momentum", "weight_decay"}


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step: after a crash or a full disk it is the old file or the new one.

    The caller holds the lock that covers `path`.
    """
    temporary_path = path.with_name(path.name + ".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise OSError(
            f"cannot write {path}: {error.strerror}. Saved work is intact, and the same command "
            "resumes from it"
        ) from error


def _make_corrupt_file_error(path: Path, cause: object) -> ValueError:
    return ValueError(f"{path} is corrupt ({cause}): restore it, or delete it and sweep again")


def _migrate_settings(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Return a file's `content` with the settings that format 3 added. Raise if it is too new."""
    if content["format"] > FORMAT:
        raise ValueError(f"{path} has format {content['format']}: upgrade overparam to read it")
    return content | {"settings": {"replicates": 1, "model": None} | content["settings"]}


def _normalise_numbers(value: Any, is_float: bool = False) -> Any:
    """Convert each number to its field's type, since JSON writers differ over 0 and 0.0."""
    if isinstance(value, dict):
        return {key: _normalise_numbers(item, key in FLOAT_FIELDS) for key, item in value.items()}
    if isinstance(value, list):
        return [_normalise_numbers(item, is_float) for item in value]
    if type(value) in (int, float) and (is_float or value.is_integer()):
        return float(value) if is_float else int(value)
    return value


def _compute_checksum(text: str, tensors: dict[str, Any]) -> int:
    """Return the CRC-32 of `text`, followed by the bytes of `tensors` in key order."""
    checksum = zlib.crc32(text.encode())
    for key in sorted(tensors):
        checksum = zlib.crc32(np.asarray(tensors[key]).data, checksum)
    return checksum


def write_json(path: Path, content: dict[str, Any]) -> None:
    content = {"format": FORMAT, **content}
    content["checksum"] = _compute_checksum(json.dumps(content, sort_keys=True), {})
    write_atomically(path, f"{json.dumps(content, indent=1, allow_nan=False)}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = _normalise_numbers(json.loads(path.read_bytes()))
        version, checksum = int(content["format"]), content.pop("checksum", None)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise _make_corrupt_file_error(path, "incomplete JSON record") from error
    if version <= FORMAT and checksum != _compute_checksum(json.dumps(content, sort_keys=True), {}):
        raise _make_corrupt_file_error(path, "checksum mismatch")
    return _migrate_settings(path, content)


def write_tensors(path: Path, tensors: dict[str, Any], metadata: dict[str, Any]) -> None:
    arrays = {key: tensor.numpy(force=True).copy(order="C") for key, tensor in tensors.items()}
    notes = json.dumps({"format": FORMAT, **metadata})
    header = {"notes": notes, "checksum": str(_compute_checksum(notes, arrays))}
    write_atomically(path, save(arrays, header))


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata of a tensor file in the current format, without reading the tensors."""
    try:
        # With "pt" the file is opened twice, and its deletion in between raises RuntimeError.
        with safe_open(path, "np") as file:
            metadata = json.loads(file.metadata()["notes"])
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise _make_corrupt_file_error(path, "incomplete safetensors file") from error
    if metadata["format"] == 1:  # which padded no width
        metadata["channels"] = metadata["units"][0][0]
    return {"history": {}, **_migrate_settings(path, metadata)}


def read_tensors(path: Path) -> dict[str, Any]:
    """Return the torch tensors of a file that `read_metadata` has accepted."""
    with safe_open(path, "pt") as file:
        header, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.offset_keys()}
    if header.get("checksum") != str(_compute_checksum(header["notes"], tensors)):
        raise _make_corrupt_file_error(path, "checksum mismatch")
    return tensors
