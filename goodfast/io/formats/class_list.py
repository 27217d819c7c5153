"""A teacher's list of the class, which lies among the quizzes: names, with addresses or nicknames."""

from goodfast.io.formats import sheets
from goodfast.io.students import ClassList, Person
from goodfast.io.tables import Table

_NICKNAMES = ("Nickname", "Nicknames")


def recognises(table: Table) -> bool:
    """Whether a table that holds no answers says something of some names."""
    return bool(sheets.name_columns(table) and table.first_of(*sheets.ADDRESSES, *_NICKNAMES))


def read(table: Table) -> ClassList:
    """Every row that has a name. A cell may hold several nicknames, with ";" between them."""

    def texts(position: int | None) -> list[str]:
        return [] if position is None else table.load({"": position})[""].text().to_pylist()

    names = [" ".join(parts).strip() for parts in zip(*map(texts, sheets.name_columns(table)), strict=True)]
    addresses = texts(sheets.position_of(table, *sheets.ADDRESSES)) or names
    nicknames = zip(texts(sheets.position_of(table, *_NICKNAMES)), names, strict=False)
    return ClassList(
        [Person(address or name, name) for address, name in zip(addresses, names, strict=True) if name],
        [(own, name) for cell, name in nicknames for own in cell.split(";") if own.strip() and name],
    )
