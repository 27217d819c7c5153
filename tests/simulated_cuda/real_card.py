"""A real GPU, watched so that a test can ask it what it asks the simulated device."""

from contextlib import contextmanager

import torch


class RealCard:
    """Its `graphs` are those that were captured, each with its number of `replays`."""

    tolerance = 1e-3  # atomic additions come in any order, and AdamW magnifies the rounding

    def __init__(self, monkeypatch):
        self.graphs = []
        capture, replay = torch.cuda.graph, torch.cuda.CUDAGraph.replay

        @contextmanager
        def noted_capture(graph, *arguments, **options):
            with capture(graph, *arguments, **options):
                yield
            graph.replays = 0
            self.graphs.append(graph)

        def counted_replay(graph):
            graph.replays += 1
            replay(graph)

        monkeypatch.setattr(torch.cuda, "graph", noted_capture)
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted_replay)

    @property
    def left_capturing(self):
        """Whether a failed capture has left a trace. Torch frees no cached memory while it has."""
        torch.rand(1, device="cuda")  # this raises if the generator was left
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()
        torch.empty(2**28, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved() > before
