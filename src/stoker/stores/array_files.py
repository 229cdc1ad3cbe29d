"""Read NumPy's .npz files, and map their long runs of bytes, so that the ranks of a machine share those."""

import struct
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

MAPPED_BYTES = 2**27  # shorter members are read, which checks their checksums
LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of a member's name and of its extra field


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        return {member.filename.removesuffix(".npy"): _array(path, archive, member) for member in archive.infolist()}


def _array(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    if member.file_size >= MAPPED_BYTES and member.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            file.seek(member.header_offset)
            file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), 1)
            npy.read_magic(file)
            shape, _, dtype = npy.read_array_header_1_0(file)
            if dtype == np.uint8:  # wider types would not be aligned
                return np.asarray(np.memmap(file, np.uint8, "c", file.tell(), shape))
    with archive.open(member) as contents:
        array = npy.read_array(contents)
        contents.read()  # at its end the checksum is compared
        return array
