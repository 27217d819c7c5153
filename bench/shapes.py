"""The batches that the benchmarks run on. A CPU gets fewer students and fewer steps."""

from typing import NamedTuple

import torch

from bench import main_log
from bench.hardware import DEVICE, ON_GPU

STEPS = 50 if ON_GPU else 10


class Shape(NamedTuple):
    students: int
    length: int
    width: int
    heads: int
    real_lengths: bool = False

    def __str__(self):
        lengths = (
            f"{main_log.NAME} students (last {self.length})" if self.real_lengths else f"× {self.length}"
        )
        return f"{self.students} {lengths}, d = {self.width}"

    @property
    def id(self):
        return f"{self.students}x{'real' if self.real_lengths else self.length}-d{self.width}"

    def mask(self):
        """[students, length], padded on the right."""
        lengths = torch.full((self.students,), self.length)
        if self.real_lengths:
            counts = main_log.main_log().groupby("user_id").size()
            lengths = torch.tensor(counts.sample(self.students, random_state=0).to_numpy())
        return (torch.arange(self.length) < lengths[:, None]).to(DEVICE)


TARGETS = [
    Shape(512, 100, 64, 4),
    Shape(512, 100, 64, 4, real_lengths=True),
    Shape(1, 100, 64, 4),
    Shape(256, 200, 128, 4),
    Shape(256, 200, 256, 8),
]
SHAPES = TARGETS if ON_GPU else [s._replace(students=max(s.students * 2 // s.width, 1)) for s in TARGETS]
