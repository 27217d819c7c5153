"""The names of `tally`'s features. A model records those that its weights read, and computes no others."""

from goodfast.data.sizes import Sizes
from goodfast.features.scan import Kind

# Each running statistic is kept over the student's answers overall, on this question, and on its concepts.
KEYS: tuple[Kind, ...] = ("student", "question", "concept")


def for_each_key(*names: str) -> list[str]:
    """The names of the features that each of these statistics gives."""
    return [f"{name} by {key}" for name in names for key in KEYS]


OF_QUESTION = [
    *("easiness", "set easiness", "certainty", "set certainty", "audience"),
    *("first attempt", "first attempt if new", "discrimination", "discrimination by ability"),
]
EASINESS, SET_CERTAINTY = OF_QUESTION.index("easiness"), OF_QUESTION.index("set certainty")
OF_NEIGHBOURS = ["shift from neighbours", "usual shift", "easiness of company", "set easiness of company"]
OF_NEAR_ANSWERS = [
    f"{statistic} {where}"
    for statistic in ("surprise", "answers")
    for where in ("on adjacent ids", "on nearby ids", "in the same state", "in its groups")
]
COUNTS = ("recent wins", "recent losses", "recent surprise", "short form", "medium form", "long form")
LATEST = ("last", "steps since")
FROM_MARKS = [*OF_QUESTION, *OF_NEIGHBOURS, *OF_NEAR_ANSWERS, *for_each_key(*COUNTS, *LATEST)]

AFTER_A_BREAK = "after a break"
TIMING = [*for_each_key("rest", "spacing"), AFTER_A_BREAK]
# The time since each key's last answer, with the break before this row, set against how widely it has been
# practised. No layer reads these: see `fading`.
AGES = for_each_key("age")

# Earlier models read these in place of `COUNTS`, `TIMING` and `AGES`. They grow without limit.
LIFETIME_COUNTS = ("wins", "losses", "surprise", "short run", "medium run", "long run")
OPEN_TIMING = [*for_each_key("time since", "added by break", "spacing"), "break"]


def of_measure(name: str) -> list[str]:
    """The features that come from an answer's credit or its duration."""
    return [f"usual {name}", *for_each_key(f"mean {name}", f"recent {name}")]


def new_columns(sizes: Sizes) -> tuple[str, ...]:
    """What a new model reads, apart from extra features. It has no column for what its training log lacks."""
    return (
        *FROM_MARKS,
        *of_measure("credit") * sizes.has_credit,
        *(of_measure("duration") + for_each_key("last duration")) * sizes.has_elapsed,
        *(TIMING[1:] + for_each_key("spaced wins") + AGES) * sizes.has_timestamps,
    )


def columns_of(sizes: Sizes) -> tuple[str, ...]:
    """The columns that a model of these sizes reads, apart from extra features."""
    return sizes.columns or new_columns(sizes)


def marks_alone(sizes: Sizes) -> int:
    """How many of the first columns need nothing of a log but its ids and marks."""
    return len({*FROM_MARKS, *for_each_key(*LIFETIME_COUNTS)}.intersection(columns_of(sizes)))
