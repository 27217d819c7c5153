"""Opens a file that may be compressed."""

import io
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from goodfast.errors import DataError
from goodfast.progress import progress_bar

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSED = {*_CODECS, ".xz", ".zip"}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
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
    suffix = Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix
    if suffix.startswith(".log"):  # a server's log, which may be text or JSON lines
        with open_bytes(path) as file:
            return ".jsonl" if file.read(1) == b"{" else suffix
    return suffix


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted by name, with "part-2" before "part-10"."""

    def parts(path: Path) -> list[str | int]:
        name = path.name.lower().replace("_", " ")  # some tools write one for the other
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]

    return sorted(sorted(paths), key=parts)


def open_bytes(path: Path) -> IO[bytes]:
    """The file's contents, decompressed as its suffix says."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only_member(archive))
    if suffix == ".xz":
        return lzma.open(path)
    return pa.input_stream(path, compression=_CODECS.get(suffix))


@contextmanager
def read_with_progress(path: Path) -> Iterator[IO[bytes]]:
    """`open_bytes`, with a progress bar."""
    size = None if path.suffix.lower() in COMPRESSED else path.stat().st_size
    with open_bytes(path) as file, progress_bar("Reading the file", size) as advance:

        class Counted(io.BufferedIOBase):
            def readable(self) -> bool:
                return True

            def read(self, size: int | None = -1) -> bytes:
                advance(len(data := file.read(size)))  # type: ignore[arg-type]
                return data

        yield Counted()  # type: ignore[misc]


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
    if head.startswith("\ufffd\ufffd") or re.match(r"\0?(?:[ -~]\0){2}", head):
        raise UnicodeError  # two bytes to a letter
    if len(_CONTROL_CHARACTER.findall(head, 0, 1000)) > 4:  # text has a stray one at most
        raise DataError(
            "This is not text. If it is a workbook, Parquet, Arrow or compressed, give its name the usual "
            "suffix, such as .xlsx or .csv.gz."
        )
    if not head.strip():
        raise DataError("The file is empty.")
    return head
