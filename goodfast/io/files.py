"""Opening a file that may be compressed."""

import io
import lzma
import zipfile
from itertools import islice
from pathlib import Path
from typing import IO

import pyarrow as pa

from goodfast.errors import DataError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_HEAD_CHARACTERS = 1 << 18
_LINE_CHARACTERS = 1 << 24


def _only_member(archive: zipfile.ZipFile) -> str:
    members = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(members) != 1:
        raise DataError(f"The archive holds {len(members)} files. Unpack it, and give the log's own path.")
    return members[0]


def kind_of(path: Path) -> str:
    """The suffix that says what is inside, under any compression."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_only_member(archive)).suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in {*_CODECS, ".xz"} else suffix


def open_bytes(path: Path) -> IO[bytes]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only_member(archive))
    if suffix == ".xz":
        return lzma.open(path)
    return pa.input_stream(path, compression=_CODECS.get(suffix))


def open_text(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding, errors)


def head_of(path: Path, encoding: str) -> str:
    """The start of a text file, to recognise it by. Columns that are never read may hold any bytes."""
    with open_text(path, encoding, errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head[:8]:  # a workbook, say, or two bytes to a letter
        raise UnicodeError
    if not head.strip():
        raise DataError("The file is empty.")
    return head


def first_lines(path: Path, encoding: str) -> list[str]:
    """The first few lines that are not empty, without the commas that may end them."""
    with open_text(path, encoding, errors="replace") as file:
        lines = (line.strip().rstrip(",") for line in iter(lambda: file.readline(_LINE_CHARACTERS), ""))
        return list(islice(filter(None, lines), 12))
