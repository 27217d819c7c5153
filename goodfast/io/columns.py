"""Which of a table's columns holds what."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from goodfast.errors import DataError, MissingColumnError
from goodfast.io.options import flag


def key(name: object) -> str:
    """A column's name without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def _named(nouns: str) -> list[str]:
    return [" ".join(noun + ending for noun in nouns.split()) for ending in ("id", "", "name")]


_DURATIONS = ["elapsed", "elapsedtime", "duration", "responsetime", "timetaken", "timespent", "latency", "rt"]
_SECONDS = ("s", "sec", "secs", "seconds")
SECONDS_NAMES = {name + unit for name in _DURATIONS for unit in _SECONDS} | {"seconds"}
MILLISECONDS_NAMES = {name + "ms" for name in _DURATIONS} | {"msfirstresponse"}

# For each role, its common names in ranks. The best rank present wins; two names of that rank are ambiguous.
_RANKS = {
    "user_id": [*_named("user student learner pupil anonstudent"), "uid"],
    "question_id": [*_named("question item problem exercise task"), "qid contentid"],
    "concept_id": [
        *_named("concept skill kc knowledgecomponent"),
        "conceptids skillids concepts skills kcs kcdefault",
        "topicid tagid",
        "topic topics tag tags",
    ],
    "correct": [
        "correct iscorrect correctness answeredcorrectly wascorrect correctfirstattempt",
        "outcome result score success isright",
        "response label",
    ],
    "timestamp": [
        "timestamp timestampms timestamps",
        "datetime answeredat submittedat answertime submittime eventtime unixtime ts",
        "createdat starttime endtime startedat completedat",
        "date",
        "time",
    ],
    "elapsed_ms": ["elapsedms", " ".join(MILLISECONDS_NAMES | SECONDS_NAMES), " ".join(_DURATIONS)],
    "record_id": ["recordid", "orderid logid interactionid eventid responseid"],
    "order": ["orderid"],
    "bundle_id": ["bundleid"],
}
RANKS = {role: [set(rank.split()) for rank in ranks] for role, ranks in _RANKS.items()}
COMMON_NAMES = {name for ranks in RANKS.values() for rank in ranks for name in rank}
_MEANING = {
    "user_id": "the student",
    "question_id": "the question",
    "concept_id": "the concept",
    "correct": "whether the answer was correct",
    "timestamp": "the time",
    "elapsed_ms": "the time taken",
    "record_id": "the answer's own id",
    "order": "the order of answers",
    "bundle_id": "which answers were given together",
}


def find(names: Sequence[str], wanted: str) -> int:
    """The position of the column that the user or a format names."""
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if key(wanted) and key(name) == key(wanted)]
    if not found:
        nearest = get_close_matches(wanted, names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        error = MissingColumnError(f"There is no column {wanted!r}.{hint} {_listing(names)}")
        error.column = wanted
        raise error
    if len(found) > 1:
        raise DataError(f"{len(found)} columns are called {wanted!r}. Rename or remove all but one.")
    return found[0]


def match(
    names: Sequence[str],
    given: Mapping[str, str],
    roles: Sequence[str] = tuple(RANKS),
    required: Sequence[Sequence[str]] = (["user_id"], ["correct"], ["question_id", "concept_id"]),
) -> dict[str, int]:
    """The position of each role's column: as `given`, or else by its common names."""
    chosen = {role: find(names, name) for role, name in given.items() if name}
    free = {i: key(name) for i, name in enumerate(names) if i not in chosen.values()}
    for role in roles:
        ranks = RANKS[role]
        candidates = next(filter(None, ([i for i in free if free[i] in rank] for rank in ranks)), None)
        if role in given or not candidates:
            continue
        if len(candidates) > 1:
            find(names, names[candidates[0]])  # no option can choose between equal names
            raise DataError(
                f"{' and '.join(repr(names[i]) for i in candidates)} could each hold {_MEANING[role]}. "
                f"Choose one with {flag('columns', f'{role}={names[candidates[0]]}')}."
            )
        chosen[role] = candidates[0]
    for roles in required:
        if not chosen.keys() & roles:
            raise DataError(
                f"No column holds {' or '.join(f'{_MEANING[role]} ({role})' for role in roles)}. "
                f"{_listing(names)} Name it with {flag('columns', f'{roles[0]}=NAME')}."
            )
    return chosen


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:40])
    return f"The columns are: {shown or 'none'}{', ...' if len(names) > 40 else ''}."
