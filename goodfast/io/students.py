"""Who is who in the files of several quiz tools, of which some know an address and others only a name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from goodfast.io.rows import Rows

_ACCENT_OR_APOSTROPHE = re.compile("[\u0300-\u036f'\u2018\u2019\u02bc]")


class Person(NamedTuple):
    """A student as one file knows them. Where it knows one thing only, that is both the id and the name."""

    id: str
    name: str

    @property
    def address(self) -> str | None:
        """The id, if it is an email address."""
        return self.id.lower() if "@" in self.id else None


class ClassList(NamedTuple):
    """What a teacher's own list says of the students."""

    people: list[Person]
    nicknames: list[tuple[str, str]]  # each with the name that it stands for


def unite_students(files: Sequence[Rows], lists: Sequence[ClassList] = ()) -> dict[str, str]:
    """Give a student one id in all the `files`, as far as those and the class `lists` show who they are.

    A name becomes the address that another file gives for it. Where students share a name, each keeps the
    tool's own id beside it. Returns a distinct name for each address that has one.
    """
    meant = {_as_typed(nickname): name for own in lists for nickname, name in own.nicknames}
    named = [(rows, rows.student_names) for rows in files if rows.student_names is not None]
    columns = [
        list(zip(rows.columns["user_id"].text().to_pylist(), names.text().to_pylist(), strict=True))
        for rows, names in named
    ]
    person_of = {
        (own_id, name): Person(*[meant.get(_as_typed(name), name)] * 2 if own_id == name else (own_id, name))
        for own_id, name in set().union(*columns)
    }
    classes = [{person_of[cells] for cells in column if all(cells)} for column in columns]
    classes += [set(own.people) for own in lists]
    key = _name_keys(classes)
    spelling: dict[str, str] = {}  # the most usual one
    addresses = defaultdict[str, set[str]](set)
    for person, _ in Counter(person for people in classes for person in sorted(people)).most_common():
        spelling.setdefault(key[person.name], unicodedata.normalize("NFC", person.name))
        if person.address:
            addresses[key[person.name]].add(person.address)
    shared = {name for name, found in addresses.items() if len(found) > 1} | _namesakes(classes, key)

    def united(person: Person) -> str:
        if person.address or not all(person):
            return person.address or person.id
        if key[person.name] in shared:
            return person.name if person.id == person.name else f"{person.name} ({person.id})"
        return next(iter(addresses[key[person.name]]), spelling[key[person.name]])

    id_of = {cells: united(person) for cells, person in person_of.items()}
    for (rows, _), column in zip(named, columns, strict=True):
        ids = pa.array([id_of[cells] for cells in column], pa.string())
        rows.columns["user_id"] = rows.columns["user_id"].holding(ids)
    names: dict[str, str] = {}
    for name, written in spelling.items():
        for address in addresses[name] if "@" not in written else ():
            names.setdefault(address, f"{written} ({address})" if name in shared else written)
    return names


def _as_typed(name: str) -> str:
    """A name in any letter case, and with the last name first. Moodle puts an apostrophe before a sign."""
    last, _, first = unicodedata.normalize("NFD", name.casefold().lstrip("'")).partition(",")
    return " ".join(f"{first} {last}".split())


def _name_keys(classes: Sequence[set[Person]]) -> dict[str, str]:
    """What the spellings of each name have in common.

    Accents, apostrophes and hyphens count only if one file tells names apart by them.
    """
    typed = {person.name: _as_typed(person.name) for people in classes for person in people}
    plain = {name: _ACCENT_OR_APOSTROPHE.sub("", name).replace("-", " ") for name in typed.values()}
    uses = [Counter(plain[name] for name in {typed[person.name] for person in people}) for people in classes]
    told_apart = {name for counts in uses for name, count in counts.items() if count > 1}
    return {name: own if plain[own] in told_apart else plain[own] for name, own in typed.items()}


def _namesakes(classes: Sequence[set[Person]], key: dict[str, str]) -> set[str]:
    """The names to which a tool gives several ids of its own."""
    with_ids = [
        {(p.id, key[p.name]) for p in people if p.id != p.name and not p.address} for people in classes
    ]
    everyone = set().union(*with_ids)
    # Ids that pass from one name to another only number a file's rows, and so count within that file alone.
    numbered_anew = len({own_id for own_id, _ in everyone}) < len(everyone)
    uses = [Counter(name for _, name in people) for people in (with_ids if numbered_anew else [everyone])]
    return {name for counts in uses for name, count in counts.items() if count > 1}
