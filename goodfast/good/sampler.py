"""DDIM sampling, on whichever route `routes.choose_route` picks."""

import torch
from torch import Tensor

from goodfast.good import cpu_sampler, graph, one_launch
from goodfast.good.denoiser import Conditioning, Weights, ddim_step
from goodfast.good.routes import choose_route
from goodfast.good.schedule import ddim_table
from goodfast.ops.cpu import eager_cpu
from goodfast.reference.spans import Spans


def run_sampler(w: Weights, given: Conditioning, x: Tensor, steps: int, backend: str, sampler: str) -> Tensor:
    """Run `steps` DDIM steps from x [queries, d], with no gradient and no dropout. Returns the last x̂⁰."""
    weights = [t.detach() for t in w]
    tensors = [t.detach() for t in (given.modulation, given.keys, given.values, *(given.own or ()))]
    spans = given.spans
    # The compiler sees a registered operation as a single node, so the route is still picked at run time.
    run = _sample_op if torch.compiler.is_compiling() else _on_chosen_route
    ranges = [spans.start, spans.stop, spans.at]
    return run(weights, tensors, ranges, x.detach(), spans.longest, spans.aligned, steps, backend, sampler)


def loop(w: Weights, given: Conditioning, x: Tensor, table: Tensor, backend: str) -> Tensor:
    """The route that serves every device and dtype: one `ddim_step` for each row of `table`."""
    for row in table:
        x = ddim_step(w, given, x, row, backend)
    return x


def _on_chosen_route(
    weights: list[Tensor],
    tensors: list[Tensor],
    ranges: list[Tensor],
    x: Tensor,
    longest: int,
    aligned: bool,
    steps: int,
    backend: str,
    sampler: str,
) -> Tensor:
    w = Weights(*weights)
    spans = Spans(ranges[0], ranges[1], ranges[2], longest, aligned)
    own = (tensors[3], tensors[4]) if len(tensors) > 3 else None
    given = Conditioning(tensors[0], tensors[1], tensors[2], spans, own)
    table = ddim_table(steps, x.shape[1], x.device, torch.promote_types(x.dtype, torch.float32))
    route = choose_route(w, given, x, table, backend, sampler)
    if route == "kernel":
        return one_launch.sample_in_one_launch(w, given, x, table).to(x.dtype)
    if route == "graph":
        return graph.sample_with_graph(w, given, x, table, backend).to(x.dtype)
    # The tuned form prepares keys and masks, which does not repay itself on a live student's one query.
    if backend == "auto" and eager_cpu(x) and w.in_weight.dtype == torch.float32 and len(x) > 1:
        tuned = cpu_sampler.sample_on_cpu(w, given, x, table)
        # Its softmax gives up on extreme scores, which the loop can still handle. The other queries keep
        # their results, so that not even their rounding depends on someone else's answers.
        if not (finite := tuned.isfinite().all(1, keepdim=True)).all():
            tuned = torch.where(finite, tuned, loop(w, given, x, table, backend))
        return tuned.to(x.dtype)
    return loop(w, given, x, table, backend).to(x.dtype)


# The sampler keeps tensors from call to call: its DDIM tables, and its graphs' buffers. The tag keeps it
# out of the graphs of torch.compile(mode="reduce-overhead"), whose memory pool forbids that.
_sample_op = torch.library.custom_op(
    "goodfast::sample", _on_chosen_route, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
_sample_op.register_fake(lambda weights, tensors, ranges, x, *options: x.new_empty(x.shape))
