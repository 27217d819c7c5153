"""Decides which of a table's columns plays which role."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from goodfast.data.schema import key
from goodfast.errors import DataError, MissingColumnError
from goodfast.io.options import flag


def _named(nouns: str) -> list[str]:
    return [" ".join(noun + ending for noun in nouns.split()) for ending in ("id", "", "name")]


_DURATIONS = [
    "elapsed", "elapsedtime", "duration", "responsetime", "timetaken", "timespent", "latency", "rt",
    "reviewduration",
]  # fmt: skip
_SECONDS = ("s", "sec", "secs", "seconds")
SECONDS_NAMES = {name + unit for name in _DURATIONS for unit in _SECONDS} | {"seconds"}
SECONDS_NAMES |= {"answertime" + unit for unit in _SECONDS[1:]}
MILLISECONDS_NAMES = {name + "ms" for name in _DURATIONS} | {"msfirstresponse"}

# For each role, its common names in ranks. The best rank present wins; two names of that rank are ambiguous.
_RANKS = {
    "user_id": [
        *_named("user student learner pupil anonstudent"),
        "uid",
        "player stuid studentnumber",
        "subjectid",
    ],
    "question_id": [
        *_named("question item problem exercise task"),
        "qid contentid exerid cardid",
        "questionids itemids problemids exerciseids questions items problems exercises",
        "questionseq problemseq",
    ],
    "concept_id": [
        *_named("concept skill kc knowledgecomponent"),
        "conceptids skillids concepts skills kcs kcdefault knowledgecode conceptseq skillseq",
        "topicid tagid",
        "topic topics tag tags",
    ],
    "correct": [
        "correct iscorrect correctness answeredcorrectly wascorrect correctfirstattempt",
        "outcome result score success isright",
        "response label",
        "corrects responses scores results outcomes labels correctseq correctnessseq",
    ],
    "credit": ["credit"],
    "timestamp": [
        "timestamp timestampms timestamps",
        "datetime answeredat submittedat answertime submittime eventtime unixtime ts",
        "createdat starttime endtime startedat completedat",
        "date",
        "time",
        "when timedone inserted answeredon submittedon completedon finishedat attemptedat dateanswered",
    ],
    "elapsed_ms": ["elapsedms", " ".join(MILLISECONDS_NAMES | SECONDS_NAMES), " ".join(_DURATIONS)],
    "record_id": ["recordid", "orderid logid interactionid eventid responseid"],
    "order": ["order"],
    "bundle_id": ["solvingid taskcontainerid", "bundleid"],
}
RANKS = {role: [set(rank.split()) for rank in ranks] for role, ranks in _RANKS.items()}
NAMES_OF_ROLE = {role: frozenset[str]().union(*ranks) for role, ranks in RANKS.items()}
COMMON_NAMES = frozenset[str]().union(*NAMES_OF_ROLE.values())
MEANING = {
    "user_id": "the student",
    "question_id": "the question",
    "concept_id": "the concept",
    "correct": "whether the answer was correct",
    "credit": "the share of full marks",
    "timestamp": "the time",
    "elapsed_ms": "the time taken",
    "record_id": "the answer's own id",
    "order": "the order of answers",
    "bundle_id": "which answers were given together",
}


def find(names: Sequence[str], wanted: str) -> int:
    """The position among `names` of the column that `wanted` names, or numbers from 1."""
    found = [i for i, name in enumerate(names) if name == wanted]
    found = found or [i for i, name in enumerate(names) if key(wanted) and key(name) == key(wanted)]
    if not found and wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    if not found:
        nearest = get_close_matches(wanted, names, n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise MissingColumnError(f"There is no column {wanted!r}.{hint} {listing(names)}")
    if len(found) > 1:
        raise DataError(f"{len(found)} columns are called {wanted!r}. Rename or remove all but one.")
    return found[0]


def match(names: Sequence[str], given: Mapping[str, str], roles: Sequence[str] = (*RANKS,)) -> dict[str, int]:
    """The position of each role's column: as `given`, or else, for `roles`, by its common names."""
    chosen = {role: find(names, name) for role, name in given.items() if name}
    free = {i: key(name) for i, name in enumerate(names) if i not in chosen.values()}
    free = {i: name for i, name in free.items() if name in COMMON_NAMES}
    for role in roles:
        candidates = next(filter(None, ([i for i in free if free[i] in rank] for rank in RANKS[role])), None)
        if candidates and role not in given:
            chosen[role] = only_one(names, candidates, role)
    return chosen


def only_one(names: Sequence[str], candidates: Sequence[int], role: str) -> int:
    """The one position in `candidates`. If there are several, the user has to choose."""
    if len(candidates) > 1:
        find(names, names[candidates[0]])  # no option can choose between equal names
        raise DataError(
            f"{' and '.join(repr(names[i]) for i in candidates)} could each hold {MEANING[role]}. "
            f"Choose one with {flag('columns', f'{role}=NAME')}."
        )
    return candidates[0]


def missing_column(names: Sequence[str], roles: Sequence[str], advice: str = "") -> DataError:
    """The error for a table that has a column for none of `roles`."""
    return DataError(
        f"No column holds {' or '.join(f'{MEANING[role]} ({role})' for role in roles)}. "
        f"{listing(names)} Name it with {flag('columns', f'{roles[0]}=NAME')}. {advice}".strip()
    )


def listing(names: Sequence[str]) -> str:
    """A sentence that lists a table's columns."""
    shown = ", ".join(repr(name[:40]) for name in names[:40])
    return f"The columns are: {shown or 'none'}{', ...' if len(names) > 40 else ''}."
