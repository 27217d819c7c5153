import numpy as np
import pytest

from goodfast.features.recurrence import FEWEST_FOR_BLOCKS, Recurrence


@pytest.mark.parametrize("slots", [100, FEWEST_FOR_BLOCKS + 77])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_equals_a_loop_for_runs_shorter_and_longer_than_a_block(slots, dtype):
    rng, decay = np.random.default_rng(0), np.array([1, 0.97, 0.6], dtype)
    inputs, source = rng.normal(size=(3, 50)).astype(dtype), rng.integers(50, size=slots)
    follows = rng.random(slots) > np.linspace(0.5, 0, slots) ** 4
    follows[0] = False
    want, total = np.empty((3, slots)), 0
    for slot in range(slots):
        want[:, slot] = total = inputs[:, source[slot]] + decay * total * follows[slot]
    recurrence = Recurrence(source, follows)
    got = recurrence.solve(inputs, decay)[:, recurrence.place_of(np.arange(slots))]
    np.testing.assert_allclose(got, want, atol=3000 * np.finfo(dtype).eps)
