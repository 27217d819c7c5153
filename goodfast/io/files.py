"""Opens a file that may be compressed."""

import io
import lzma
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from goodfast.errors import DataError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED = {*_CODECS, ".xz", ".zip"}
_HEAD_CHARACTERS = 1 << 18
PIECE_CHARACTERS = 1 << 18  # text of this size stays in the processor's cache while it is worked on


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
    return Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix


def open_bytes(path: Path) -> IO[bytes]:
    """The file's contents, decompressed as its suffix says."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only_member(archive))
    if suffix == ".xz":
        return lzma.open(path)
    return pa.input_stream(path, compression=_CODECS.get(suffix))


def open_text(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    """The file's text, with every kind of line ending as "\\n", and without a byte order mark."""
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding, errors)


def numbered_texts(path: Path, encoding: str, errors: str = "strict") -> Iterator[tuple[int, str]]:
    """The file's text, some whole lines at a time, each with the number of its first line.

    Long stretches of empty lines are left out, and so cost neither time nor memory.
    """
    with open_text(path, encoding, errors) as file:
        line = 1
        while text := file.read(PIECE_CHARACTERS) + file.readline():
            if not text.isspace():
                yield line, text
            line += text.count("\n")


def is_utf8(path: Path) -> bool:
    """Whether the whole file is UTF-8 text, which text in another encoding hardly ever is."""
    try:
        with open_text(path, "utf-8") as file:
            return all("\0" not in text for text in iter(lambda: file.read(PIECE_CHARACTERS), ""))
    except UnicodeError:
        return False


def head_of(path: Path, encoding: str) -> str:
    """The start of a text file, to recognise it by. Columns that are never read may hold any bytes."""
    with open_text(path, encoding, errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS)
    if head.startswith("SQLite format 3\0"):
        raise DataError(
            "This is a SQLite database. Read its table of answers into a DataFrame, and give that or save "
            "it as CSV: pandas.read_sql('SELECT * FROM answers', sqlite3.connect(path))."
        )
    if "\0" in head[:8]:  # a workbook, say, or two bytes to a letter
        raise UnicodeError
    if not head.strip():
        raise DataError("The file is empty.")
    return head
