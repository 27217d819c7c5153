"""What a trained model's head reads for a sample of test answers. The t-SNE figure is drawn from it."""

import numpy as np

from goodfast.data.log import Log
from goodfast.fitted import Fitted
from goodfast.inference.bulk.predict import predict

MOST_ANSWERS, MOST_FOR_A_STUDENT = 1000, 20


def head_sample(fitted: Fitted, test: Log) -> dict[str, np.ndarray]:
    """`head_input` and `correct` for the latest answers of a few random students, alike for every model."""
    length = np.diff(test.offsets).clip(max=MOST_FOR_A_STUDENT)
    order = np.random.default_rng(0).permutation(len(length))
    sample = test.select(np.isin(test.student, order[length[order].cumsum() <= MOST_ANSWERS]))
    wanted = sample.offsets[1:][sample.student] - np.arange(len(sample)) <= MOST_FOR_A_STUDENT
    data = fitted.module.dataset(fitted.encode(sample), wanted)
    inputs = predict(fitted.module.head_input, data).cpu().numpy()
    return {"head_input": inputs[wanted].astype(np.float16), "correct": sample.correct[wanted]}
