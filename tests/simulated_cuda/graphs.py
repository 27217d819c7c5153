"""A CUDA graph for the simulated device. As on a card, a replay runs no Python code of the captured step."""

import torch

from tests.simulated_cuda.tensors import tensors_in, unobserved


class Graph:
    """Records operators with the very tensors that they read and wrote, and runs them again."""

    def __init__(self, keep_graph=False):
        self.replays = 0
        self._steps = []
        self._contents_before = {}

    def __len__(self):
        return len(self._steps)

    def record_operator(self, operator, args, kwargs):
        """Runs the operator, to learn its outputs. `finish` undoes its effect on older tensors."""
        given = dict(zip((a.name for a in operator._schema.arguments), args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if argument.alias_info and argument.alias_info.is_write:
                for storage in (t.untyped_storage() for t in tensors_in(given.get(argument.name))):
                    if storage not in self._contents_before:
                        self._contents_before[storage] = storage.clone()
        result = operator(*args, **kwargs)
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return result
        # Aliases keep the shapes of this moment, whatever is done to the tensors' metadata later.
        args = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
        outputs = [] if operator._schema.is_mutable else [t.detach() for t in tensors_in(result)]
        grad_enabled = torch.is_grad_enabled()  # the CPU's LSTM keeps its workspace only then

        def run_again():
            with torch.set_grad_enabled(grad_enabled):
                fresh = operator(*args, **kwargs)
            for old, new in zip(outputs, tensors_in(fresh), strict=False):
                old.untyped_storage().copy_(new.untyped_storage())

        self._steps.append(run_again)
        return result

    def record_launch(self, launch):
        self._steps.append(launch)

    def finish(self):
        """A capture computes nothing, so whatever it changed in place gets its old contents back."""
        with unobserved():
            for storage, contents in self._contents_before.items():
                storage.copy_(contents)
        self._contents_before.clear()

    def replay(self):
        self.replays += 1
        with unobserved(), torch.autocast("cuda", enabled=False):
            for step in self._steps:
                step()
