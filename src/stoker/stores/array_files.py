"""Write NumPy's .npz files so that their large arrays can be mapped, and so are shared by the ranks of a machine."""

import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

MAPPED_BYTES = 2**25
LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of a member's name and of its extra field
PADDING, PADDING_ID, ZIP64_BYTES = struct.Struct("<HH"), 0xD935, 20  # extra fields; Android aligns with the first too


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, with each array aligned in the file."""
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            start = file.tell() + LOCAL_HEADER.size + len(member.filename.encode()) + PADDING.size + ZIP64_BYTES
            gap = -start % npy.ARRAY_ALIGN
            member.extra = PADDING.pack(PADDING_ID, gap) + bytes(gap)
            with archive.open(member, "w", force_zip64=True) as contents:
                npy.write_array(contents, np.asanyarray(array), allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Each is checked against its checksum."""
    with zipfile.ZipFile(path) as archive:
        return {member.filename.removesuffix(".npy"): _array(path, archive, member) for member in archive.infolist()}


def _array(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    if member.file_size >= MAPPED_BYTES and (mapped := _mapped(path, member)) is not None:
        return mapped
    with archive.open(member) as contents:
        array = npy.read_array(contents)
        contents.read()  # at its end the checksum is compared
        return array


def _mapped(path: Path, member: zipfile.ZipInfo) -> np.ndarray | None:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        start = file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), 1)
        if start % npy.ARRAY_ALIGN or member.compress_type != zipfile.ZIP_STORED:
            return None
        npy.read_magic(file)
        shape, is_fortran, dtype = npy.read_array_header_1_0(file)
        header = file.tell() - start
        whole = np.asarray(np.memmap(file, np.uint8, "c", start, member.file_size))
    if zlib.crc32(whole.data) != member.CRC:
        raise ValueError(f"{member.filename} does not match its checksum")
    return whole[header:].view(dtype).reshape(shape, order="F" if is_fortran else "C")


def arrays_under(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Those whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
