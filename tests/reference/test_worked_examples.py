"""The reference on cases that are small enough to work out on paper."""

import math

import torch
from torch.testing import assert_close

from goodfast.reference.adaln import adaln
from goodfast.reference.attention import cross_attention, monotonic_attention
from goodfast.reference.spans import Spans
from goodfast.reference.temporal_conv import temporal_conv


def spans(*triples):
    """From (start, stop, at) for each query."""
    return Spans(*torch.tensor(triples, dtype=torch.int32).T, longest=3)


def column(*values):
    """One head, of width 1."""
    return torch.tensor(values).view(-1, 1, 1)


def test_adaln_scales_and_shifts_the_standardised_row():
    got = adaln(torch.tensor([[10.0, 30.0]]), torch.tensor([[2.0, 3.0]]), torch.tensor([[0.5, 0.5]]))
    assert_close(got, torch.tensor([[-1.5, 3.5]]))


def test_the_convolution_reads_back_no_further_than_the_start_of_the_span():
    x = torch.tensor([[10.0], [20.0], [30.0], [40.0]])  # so large that GELU changes nothing
    ranges = spans((0, 0, 0), (0, 1, 1), (0, 2, 2), (3, 3, 3))
    got = temporal_conv(x, x, torch.tensor([[1.0, 10.0, 100.0]]), torch.zeros(1), ranges)
    assert got.flatten().tolist() == [20, 140, 1260, 80]


def test_attention_weighs_the_visible_keys_and_the_querys_own():
    k, v = column(0.0, math.log(3), 50.0), column(4.0, 8.0, 1000.0)
    q, ranges = column(1.0, 1.0), spans((0, 2, 2), (2, 2, 2))
    assert_close(cross_attention(q, k, v, ranges), column(7.0, 0.0))
    own = column(math.log(4), 0.0), column(1.0, 5.0)
    assert_close(cross_attention(q, k, v, ranges, own), column(4.0, 5.0))
    # This slope divides a weight by 3 for each step back, so the weights are 1/9 and 1.
    assert_close(cross_attention(q, k, v, ranges, None, torch.tensor([math.log(3)])), column(7.6, 0.0))


def test_monotonic_attention_shrinks_the_older_score():
    # Both scores are 2, so the older key, two steps back, is at distance √(2 × ½) = 1, and the newer at 0.
    got = monotonic_attention(
        column(1.0), column(2.0, 2.0), column(0.0, 1.0), spans((0, 2, 2)), torch.tensor([math.log(2)])
    )
    assert_close(got, column(math.e**2 / (math.e + math.e**2)))
