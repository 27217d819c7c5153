"""Predicts a log's wanted rows, in runs of whole students, so that only their features are held."""

from collections.abc import Callable

import numpy as np

from goodfast.allocator import keep_freed_memory
from goodfast.cores import in_parallel
from goodfast.data.answers import Answers
from goodfast.data.blocks import student_blocks
from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.models.tally.bulk import PIECE_ROWS, predict_students
from goodfast.progress import progress_bar

ROWS_AT_ONCE = {"cpu": 2**18, "cuda": 2**21}  # for a torch model, which then cuts them into batches


def predict_log(fitted: Fitted, log: Log, wanted: np.ndarray) -> np.ndarray:
    """The model's float32 chance of a right answer, for each row of the log where `wanted` is true."""
    fitted.check_timestamps(log)
    keep_freed_memory()
    codes, chances = fitted.vocabulary.codes_for(log), np.empty(np.count_nonzero(wanted), np.float32)
    in_numpy = fitted.plan.has_numpy_form and (fitted.device, fitted.model.run.backend) == ("cpu", "auto")
    predict = _numpy_predictor(fitted) if in_numpy else _torch_predictor(fitted)
    size = PIECE_ROWS if in_numpy else ROWS_AT_ONCE[fitted.module.device.type]
    runs, done = [], 0
    for rows in student_blocks(log.student, size):
        if count := int(np.count_nonzero(wanted[rows])):
            runs.append((rows, chances[done : (done := done + count)]))

    with progress_bar("Predicting", len(chances)) as advance:

        def fill(run: tuple[slice, np.ndarray]) -> None:
            rows, result = run
            answers, asked = Answers.of_rows(log, rows, codes, fitted.timestamps_mark_start), wanted[rows]
            if len(result) < len(answers):  # a student with no wanted row needs no features
                needed = np.isin(answers.student, answers.student[asked], kind="table")
                answers, asked = answers[needed], asked[needed]
            result[:] = predict(answers, asked)
            advance(len(result))

        if in_numpy:
            in_parallel(fill, runs)
        else:
            for run in runs:
                fill(run)
    return chances


def _numpy_predictor(fitted: Fitted) -> Callable[[Answers, np.ndarray], np.ndarray]:
    networks, window = fitted.numpy_networks, fitted.plan.sizes.window
    return lambda answers, asked: predict_students(networks, window, answers, fitted.features, asked)


def _torch_predictor(fitted: Fitted) -> Callable[[Answers, np.ndarray], np.ndarray]:
    from goodfast.inference.bulk.predict import predict

    model, parallel = fitted.module, fitted.predicts_side_by_side

    def chances(answers: Answers, asked: np.ndarray) -> np.ndarray:
        return predict(model.probability, model.dataset(answers, asked), parallel).cpu().numpy()[asked]

    return chances
