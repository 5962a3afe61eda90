"""The file format: one .npz, with a JSON description and one flat array for each dtype."""

import errno
import json
import math
import os
import shutil
import stat
import uuid
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.typing import Array
from .checker import MAX_DEPTH
from .field_validation import CertificateError, check_condition
from .proof import FrozenRecord
from .schema import VERSION, RecordType, migrate_record

FORMAT = "skcertclust-certificate"

# Larger files are refused before any array is read.
MAX_BYTES = 2**32
MAX_DESCRIPTION_BYTES = 2**26

_DTYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")


type Schema = Mapping[str, RecordType]


def serialize_record(record: FrozenRecord, schema: Schema) -> dict[str, Array]:
    """The members of the archive, by name."""
    kinds = {record_type.cls: kind for kind, record_type in schema.items()}
    arrays_by_dtype: dict[str, list[Array]] = defaultdict(list)

    def describe_value(value: Any) -> Any:
        if isinstance(value, FrozenRecord):
            attributes = schema[kind := kinds[type(value)]].attributes
            fields = {key: describe_value(getattr(value, name)) for key, name in attributes.items()}
            return {"kind": kind, **fields}
        if isinstance(value, np.ndarray):
            is_storable = value.dtype.name in _DTYPES and value.ndim <= 2
            check_condition(
                is_storable,
                f"arrays must have ndim <= 2 and a dtype in {_DTYPES}, "
                f"got ndim={value.ndim} and {value.dtype}",
            )
            arrays_by_dtype[value.dtype.name].append(value.ravel())
            return {"kind": "array", "dtype": value.dtype.name, "shape": value.shape}
        return [describe_value(item) for item in value] if isinstance(value, tuple) else value

    text = json.dumps({"format": FORMAT, "version": VERSION, "content": describe_value(record)})
    members = {name: np.concatenate(arrays) for name, arrays in arrays_by_dtype.items()}
    return members | {"description": np.frombuffer(text.encode(), dtype=np.uint8)}


def deserialize_record(members: Mapping[str, Array], schema: Schema) -> Any:
    """The content of an archive of any released version."""
    header = json.loads(members["description"].tobytes())
    actual = header["format"]
    check_condition(actual == FORMAT, f"its format is {actual!r:.40}, expected {FORMAT!r}")
    version = header["version"]
    check_condition(
        type(version) is int and 1 <= version <= VERSION,
        f"it has format version {version!r:.40}, expected 1 to {VERSION}: upgrade skcertclust",
    )
    unread = {name: members[name].ravel() for name in _DTYPES if name in members}

    def read_array(dtype: str, shape: Any) -> Array:
        is_valid = len(shape) <= 2 and all(type(n) is int and n >= 0 for n in shape)
        check_condition(is_valid, f"shape must be at most 2 lengths >= 0, got {shape!r:.40}")
        array, unread[dtype] = np.split(unread[dtype], [math.prod(shape)])
        return array.reshape(shape)

    def build_value(value: Any, depth: int) -> Any:
        check_condition(depth <= 2 * MAX_DEPTH + 4, f"its proofs nest more than {MAX_DEPTH} deep")
        if isinstance(value, list):
            return tuple(build_value(item, depth + 1) for item in value)
        if not isinstance(value, dict):
            return value
        if (kind := value.pop("kind")) == "array":
            return read_array(value["dtype"], value["shape"])
        check_condition(kind in schema, f"it holds the unknown kind {kind!r:.40}")
        cls, attributes = schema[kind]
        values = {key: build_value(item, depth + 1) for key, item in value.items()}
        values = migrate_record(kind, values, version)
        mismatched_keys = sorted(values.keys() ^ attributes.keys())
        check_condition(
            not mismatched_keys,
            f"its {kind!r} has the missing or unknown keys {mismatched_keys!r:.80}",
        )
        return cls(**{attributes[key]: item for key, item in values.items()})

    return build_value(header["content"], 0)


def write_archive(members: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Write atomically, through a temporary file in the directory of ``path``."""
    sizes = {name: array.nbytes + 128 for name, array in members.items()}
    _check_size(sizes["description"], sum(sizes.values()))
    try:
        _replace_file(members, path)
    except OSError as error:  # it may name the temporary file, or none
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _replace_file(members: dict[str, Any], path: str | os.PathLike[str]) -> None:
    if os.path.isdir(path) or os.path.basename(path) in ("", "."):
        raise OSError(errno.EISDIR, "path must name a regular file, got a directory")
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(errno.EINVAL, "path must name a regular file, got a special file")
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():  # before any content, which may be private
                shutil.copymode(target, temporary)
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _check_size(description_bytes: int, total_bytes: int) -> None:
    check_condition(
        description_bytes <= MAX_DESCRIPTION_BYTES and total_bytes <= MAX_BYTES,
        f"a certificate file holds at most {MAX_BYTES >> 30} GiB of arrays "
        f"and {MAX_DESCRIPTION_BYTES >> 20} MiB of description, "
        f"got {total_bytes} and {description_bytes} bytes",
    )


def _read_array(archive: zipfile.ZipFile, name: str, dtype: str) -> Array:
    """Read the member's bytes, without allocating the size that its header declares."""
    with archive.open(f"{name}.npy") as member:
        version = np.lib.format.read_magic(member)
        check_condition(version == (1, 0), f"{name}.npy has version {version}, expected (1, 0)")
        shape, _, stored = np.lib.format.read_array_header_1_0(member)
        check_condition(stored.name == dtype, f"{name}.npy has dtype {stored}, expected {dtype}")
        return np.frombuffer(member.read(), dtype=stored).astype(dtype, copy=False).reshape(shape)


def _read_members(archive: zipfile.ZipFile, file_bytes: int) -> dict[str, Array]:
    members = archive.infolist()
    total_bytes = sum(member.file_size for member in members)
    _check_size(archive.getinfo("description.npy").file_size, total_bytes)
    # A compressed member can unpack to any size, whatever size it declares.
    is_uncompressed = all(
        member.compress_type == zipfile.ZIP_STORED and member.compress_size == member.file_size
        for member in members
    )
    check_condition(
        is_uncompressed and total_bytes <= file_bytes, "its members are compressed or truncated"
    )
    dtypes = {name: name for name in _DTYPES if f"{name}.npy" in archive.namelist()}
    dtypes["description"] = "uint8"
    return {name: _read_array(archive, name, dtype) for name, dtype in dtypes.items()}


def read_archive[T](path: str | os.PathLike[str], parse: Callable[[dict[str, Array]], T]) -> T:
    """Read a file's members and pass them to ``parse``, whose errors then name the file."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return parse(_read_members(archive, os.fstat(file.fileno()).st_size))
        except Exception as error:  # a damaged file can fail in any of three parsers, in many ways
            cause = error if isinstance(error, CertificateError) else repr(error)
            raise CertificateError(
                f"{os.fspath(path)} is not a valid certificate file: {cause}. "
                "Use a file written by Certificate.save."
            ) from error
