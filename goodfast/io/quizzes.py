"""What a quiz and its questions are called, and how a teacher's own list of questions refers to them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from goodfast.errors import DataError
from goodfast.io.files import COMPRESSED

# What Moodle, Canvas, Gradescope and Microsoft Forms add to a quiz's name when they name its file.
_TOOLS_ENDING = re.compile(r"(-grades|[ _]Student[ _]Analysis[ _]Report|_scores| ?\(\d+-\d+\))$", re.I)
_LONGEST_WORDING = 80
_NUMBERED = re.compile(
    r"(?:question|[a-z]{0,2})\.? ?0*(\d+(?:\.\d+)*(?:[a-z]| ?\([a-z]\))?)"  # as in 2, 2.1, 2b or 2(b)
    r"(?:[.:)](?: (.*))?| ?/ ?[\d.,]+| [(\[].*[)\]]| quiz)?",
    re.I,
)


def quiz_names(sources: Sequence[Any]) -> list[str]:
    """A distinct name for the quiz in each file. Files of one name are told apart by their folders."""

    def name_of(path: Path) -> str:
        stem = Path(path.stem).stem if path.suffix.lower() in COMPRESSED and "." in path.stem else path.stem
        return _shortened(_TOOLS_ENDING.sub("", stem).replace(": ", " "), None) or stem

    paths = [source for source in sources if isinstance(source, Path)]
    names = list(map(name_of, paths))
    for longer in (lambda path: f"{path.resolve().parent.name}/{name_of(path)}", str):
        uses = Counter(names)
        names = [name if uses[name] == 1 else longer(p) for name, p in zip(names, paths, strict=True)]
    return names or [""]


def is_question_label(header: str) -> bool:
    """Whether a header begins by numbering a question, as Q1, Q. 2b and Question 3 do."""
    return bool(re.match(r"q(uestion)?[. ]*\d", header, re.I))


def question_id(quiz: str, label: str) -> str:
    """The id of a question that is called `label` within its quiz. A DataFrame's quiz has no name."""
    return f"{quiz}: {label}" if quiz else label


def numbered_question(quiz: str, number: object, wording: str = "") -> str:
    """An id like `Week 3: Q4. What is 2/3 of 12?`."""
    words = _shortened(wording)
    return question_id(quiz, f"Q{number}. {words}" if words else f"Q{number}")


def _shortened(text: str, length: int | None = _LONGEST_WORDING) -> str:
    """On one line, and with each accent as part of its letter, which macOS stores apart in a file's name."""
    return " ".join(unicodedata.normalize("NFC", text).split())[:length].rstrip()


class QuizQuestions:
    """Finds a log's questions from a quiz's name or number, and a question's number or wording."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))  # by quiz, then by name
        for question in ids:
            quiz, separator, label = question.partition(": ")
            quiz, label = (quiz, label) if separator else ("", question)
            names = {"", _shortened(label).casefold()}
            if numbered := _NUMBERED.fullmatch(" ".join(label.split())):
                whole = re.split(r"\D", numbered[1])[0]  # a question stands for all its parts
                names |= {_by_number(numbered[1]), _by_number(whole), (numbered[2] or "").casefold()}
            for name in names:
                self._ids[quiz][name].append(question)

    def find(self, quiz: str, question: str) -> list[str]:
        """The ids that are meant. No question means the whole quiz, and no quiz means whichever has it."""
        if not quiz and ": " in question and self._quizzes(question.partition(": ")[0]):
            quiz, _, question = question.partition(": ")
        numbered = _NUMBERED.fullmatch(question)
        names = [_shortened(question).casefold()]
        if numbered:  # Canvas puts its own id before the wording, so the wording goes first
            names += [_shortened(numbered[2]).casefold()] if numbered[2] else []
            names += [_by_number(numbered[1])]
        quizzes = self._quizzes(quiz) if quiz else list(self._ids)
        for name in names:
            found = {own: self._ids[own][name] for own in quizzes if name in self._ids[own]}
            # The same wording is the same question anywhere, but the same number is not.
            if len(found) > 1 and (quiz or numbered):
                first, second, *_ = found
                raise DataError(
                    f"{question_id(quiz, question)!r} could be in the quiz {first!r} or in {second!r}. "
                    "Give each question's file name in a column called Quiz."
                )
            if found:
                return [own for ids in found.values() for own in ids]
        return []

    def _quizzes(self, name: str) -> list[str]:
        """The quizzes that are called `name`, or else those whose names hold its words, as in `Quiz 3`."""
        wanted = _words(_TOOLS_ENDING.sub("", re.sub(r"\.(csv|xlsx?|ods)(\.zip)?$", "", name, flags=re.I)))
        words = {quiz: _words(quiz) for quiz in self._ids}
        for fits in (str.__eq__, str.endswith, str.__contains__):
            if found := [quiz for quiz in words if fits(words[quiz], wanted)]:
                return found
        return [""] if list(self._ids) == [""] else []


def _by_number(number: str) -> str:
    """The name under which a question is found by its number."""
    return "#" + re.sub("[ ()]", "", number.casefold())


def _words(name: str) -> str:
    """A name's words and numbers, with a space on each side of each."""
    words = re.findall(r"\d+|[^\W\d_]+", _shortened(name, None).casefold())
    return "".join(f" {word.lstrip('0') or word} " for word in words)
