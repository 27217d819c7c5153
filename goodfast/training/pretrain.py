"""Makes the weights that `tally` ships with, from simulated schools alone.

python -m goodfast.training.pretrain
"""

import argparse
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from goodfast.batching.dataset import Columns, Dataset
from goodfast.batching.windows import Windows
from goodfast.data.answers import Answers
from goodfast.data.extras import GROUPING, Extras
from goodfast.data.laws import Laws
from goodfast.data.simulate import simulate_school
from goodfast.data.vocabulary import Vocabulary
from goodfast.hardware import seeded
from goodfast.io.read import read_log
from goodfast.models.model import Model
from goodfast.models.tally.definition import EVERY_INPUT, PRETRAINED, input_names
from goodfast.models.tally.features import Tallies
from goodfast.progress import tracked
from goodfast.settings import Settings
from goodfast.training.loop import Loop
from goodfast.training.schedule import OneCycle

SCHOOLS, EPOCHS = 5000, 10
ANSWERS_A_SCHOOL = 2500  # about this many are trained on; the others only inform the questions' easiness
UNTRAINED_SHARE = 0.15  # of the schools are met with no knowledge of their questions, as on day one
DISPLAY_TIME_SHARE = 0.1  # of the schools stamp the time at which a question is shown
LISTED_SHARE = 0.25  # of the schools list their templates in a table of questions
LONG_SHARE = 0.03  # of the schools have a few students with very long histories
CPU = torch.device("cpu")


class Sample(NamedTuple):
    """Some students of one school, with the features that the whole school gives them."""

    answers: Answers
    features: np.ndarray


def draw_school(rng: np.random.Generator) -> Sample:
    """A school of any size, under laws of its own."""

    def scale(low: int, high: int) -> int:
        return int(np.exp(rng.uniform(np.log(low), np.log(high))))

    laws = Laws.draw(rng)
    students = scale(1, 8) if rng.random() < 0.1 else scale(8, 150)
    length = scale(20, 400) if students < 40 else scale(15, 120)
    if rng.random() < LONG_SHARE:
        students, length = scale(1, 8), scale(400, 1200)
    concepts = scale(1, 100)
    questions = concepts * scale(1, 150)
    if laws.order == "review":
        questions = scale(15, max(200, length // 2))
        concepts = questions if rng.random() < 0.6 else questions // scale(2, 8)
    elif laws.order == "test":
        questions = int(length * rng.uniform(0.7, 2))
    table, templates = simulate_school(students, length, questions, concepts, laws, rng)
    marks_start = rng.random() < DISPLAY_TIME_SHARE and {"timestamp", "elapsed_ms"} <= set(table)
    if marks_start:
        table["timestamp"] -= table["elapsed_ms"]

    log, untrained = read_log(table, merge=False), rng.random() < UNTRAINED_SHARE
    vocabulary = Vocabulary() if untrained else Vocabulary.of(log).learn(log).all_modelled()
    if log.has_questions and rng.random() < LISTED_SHARE:
        groups = templates.reindex(["", *vocabulary.questions.names]).to_numpy(np.float32)
        vocabulary = replace(vocabulary, extras=Extras({}, (GROUPING + "template",), groups[:, None]))
    answers = Answers.of(log, vocabulary, marks_start)
    questions, sets, concepts = vocabulary.modelled
    tallies = Tallies(replace(EVERY_INPUT, questions=questions, concept_sets=sets, concepts=concepts))
    if untrained:
        features = tallies.over(answers)
    else:
        tallies.learn(answers, answers.answered)
        features = tallies.for_training(answers, answers.answered)
    kept = answers.student <= answers.student[:ANSWERS_A_SCHOOL][-1]
    return Sample(answers[kept], features[kept])


def join(samples: list[Sample]) -> Dataset:
    """The schools as one data set. Their ids are dropped, since the features hold all that is known."""
    parts = [sample.answers for sample in samples]

    def column(name: str) -> np.ndarray:
        return np.concatenate(
            [np.full(len(part), np.nan) if (own := getattr(part, name)) is None else own for part in parts]
        )

    student = np.cumsum(column("position") == 0, dtype=np.int32)
    no_id, times = np.zeros_like(student), (column("timestamp"), column("elapsed_ms"))
    answers = Answers(Vocabulary(), student, no_id, no_id, column("correct"), *times, False)
    features = np.concatenate([sample.features for sample in samples])
    windows = Windows.for_training(answers, answers.answered, EVERY_INPUT.window, overlap=False)
    return Dataset(answers, windows, Columns(answers, features, np.empty((0, 0), np.float32), CPU))


def pretrain(schools: int = SCHOOLS, epochs: int = EPOCHS, seed: int = 0) -> dict[str, Tensor]:
    """Train the network on this many simulated schools, and return its weights."""
    rngs = np.random.default_rng(seed).spawn(schools)
    return train_on(
        join([draw_school(rng) for rng in tracked(rngs, "Simulating schools", schools)]), epochs, seed
    )


def train_on(data: Dataset, epochs: int, seed: int) -> dict[str, Tensor]:
    """The weights of a new network after these epochs."""
    settings = Settings()
    with seeded(seed, CPU):
        model = Model(settings.blueprint(EVERY_INPUT))
    recipe = replace(settings.recipe(), betas=(0.8, 0.99))
    loop = Loop(model, [data], None, recipe, OneCycle(epochs, 6e-3, 3000), seed, "auto")
    for figures in loop.run(epochs):
        logging.getLogger("goodfast").info("Epoch {epoch}: loss {loss:.4f}".format(**figures))
    backbone: Any = loop.best.members[0].backbone
    return {name: weight for name, weight in backbone.state_dict().items() if name != "concept.weight"}


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the weights that tally ships with.")
    parser.add_argument("--out", type=Path, default=PRETRAINED.file)
    parser.add_argument("--schools", type=int, default=SCHOOLS)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(1)  # the order of sums, and so the last bits, depends on the number of threads
    weights = pretrain(given.schools, given.epochs, given.seed)
    given.out.write_bytes(safetensors.torch.save(weights, {"columns": json.dumps(input_names(EVERY_INPUT))}))


if __name__ == "__main__":
    main()
