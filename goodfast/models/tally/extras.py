"""What `tally` makes of the extra features that hold numbers."""

import numpy as np

from goodfast.data.answers import Answers
from goodfast.data.sizes import ExtraFeature, Sizes
from goodfast.features.scan import Scan

RECENT_DECAY = 0.8  # with each answer, so that the average looks back over about five


def _numeric(sizes: Sizes, known_before: bool) -> list[tuple[int, str, ExtraFeature]]:
    """The column, name and description of each numeric feature that is, or is not, known before."""
    return [
        (column, name, feature)
        for column, (name, feature) in enumerate(sizes.features.items())
        if not feature.codes and feature.known_before == known_before
    ]


def extra_names(sizes: Sizes, keys: tuple[str, ...]) -> list[str]:
    """The rows of `extra_features`, for a scan by these keys."""
    before, after = ([name for _, name, _ in _numeric(sizes, known)] for known in (True, False))
    return [
        *(f"{kind} feature {name}" for kind in ("own", "given") for name in before),
        *(f"{kind} feature {name} by {key}" for kind in ("recent", "last") for name in after for key in keys),
    ]


def extra_features(answers: Answers, scan: Scan, sizes: Sizes) -> list[np.ndarray]:
    """Blocks of float32 [features, rows].

    A feature that is known before an answer gives its own value, and whether it has one. Any other gives its
    recent average and its last value among the earlier answers with each of the scan's keys.
    """
    blocks = []
    if before := _numeric(sizes, True):
        values = _scaled(answers, before)
        blocks += [np.nan_to_num(values), (values == values).astype(np.float32)]
    if after := _numeric(sizes, False):
        values = np.nan_to_num(_scaled(answers, after))
        inputs, decay = np.concatenate([values / 2, values]), np.repeat([RECENT_DECAY, 0], len(after))
        blocks.append(scan.per_row(scan.before("extra", inputs, decay)).reshape(-1, len(answers)))
    return blocks


def _scaled(answers: Answers, features: list[tuple[int, str, ExtraFeature]]) -> np.ndarray:
    """[features, rows] of about unit size. The inverse sinh is linear near 0, and tames a long tail."""
    assert answers.extra is not None
    extra = answers.extra.astype(np.float64)
    scaled = [(extra[:, column] - each.centre) / each.spread for column, _, each in features]
    return np.arcsinh(scaled).clip(-8, 8).astype(np.float32)
