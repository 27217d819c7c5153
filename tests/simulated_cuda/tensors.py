"""Makes CPU tensors behave as if they were on `cuda:0`.

A tensor is "on the device" if its storage carries a mark. `CudaInterface` shows that mark to Python code,
through `.device`, `.to()` and the like. `CudaRules` passes it from each operator's inputs to its outputs,
refuses what CUDA would refuse, and reports every point at which the host would wait for the device.
"""

import threading
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

aten = torch.ops.aten
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
CUDNN_LARGEST_BATCH = 65535

MOVES = (Tensor.to, Tensor.cpu, Tensor.cuda)
FROM_HOST_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
# CUDA's autocast runs these in float32, and the CPU's, which stands in for it, does not.
FLOAT32_UNDER_AUTOCAST = {"layer_norm", "softmax", "log_softmax", "softplus", "exp", "log", "sum", "cumsum"}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
SIZED_BY_DATA = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


class _ThisThread(threading.local):
    on_device = False  # whether the torch function that is running puts its new tensors on the device
    moving = False  # whether it is a copy between host and device, which is reported once, as a whole
    graph = None  # the graph that is being captured


this_thread = _ThisThread()


def is_on_device(tensor):
    with torch._C.DisableTorchFunction():
        return torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), "on_simulated_device")


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return []


def mark(value):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(value):
            tensor.untyped_storage().on_simulated_device = True
    return value


@contextmanager
def unobserved():
    """Inside, every tensor is the CPU tensor that it really is."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


@contextmanager
def thread_state(**values):
    before = {name: getattr(this_thread, name) for name in values}
    vars(this_thread).update(values)
    try:
        yield
    finally:
        vars(this_thread).update(before)


def _names_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


class CudaInterface(TorchFunctionMode):
    """What Python code sees of the device. `wait(what)` is called wherever the host would block."""

    def __init__(self, wait):
        super().__init__()
        self.wait = wait

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name == "numpy" and kwargs.get("force"):
            return self._move(Tensor.cpu, args[0].detach()).numpy()
        if function in MOVES:
            return self._move(function, *args, **kwargs)
        on_device = any(map(is_on_device, tensors_in([args, *kwargs.values()])))
        if kwargs.get("device") is not None and function is not torch._C._nn._parse_to:
            on_device, kwargs["device"] = _names_gpu(kwargs["device"]), CPU
        if function in FROM_HOST_DATA:
            with thread_state(on_device=False):
                return self._move(Tensor.to, function(*args, **kwargs), GPU if on_device else CPU)
        if on_device:
            self._check(function, name, args)
            if name in FLOAT32_UNDER_AUTOCAST and _is_half_under_autocast(args[0]):
                args = (args[0].float(), *args[1:])
        with thread_state(on_device=on_device), _autocast_of_device(on_device):
            result = function(*args, **kwargs)
        return mark(result) if on_device and name == "__deepcopy__" else result

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if name in ("device", "is_cuda", "is_cpu") and is_on_device(tensor):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[name]
        return getter(tensor)

    def _move(self, function, tensor, *args, **kwargs):
        copy, was_on_device = kwargs.pop("copy", False), is_on_device(tensor)
        if function is not Tensor.to:
            args, kwargs = (GPU if function is Tensor.cuda else CPU,), {}
        if args and isinstance(args[0], Tensor):
            args = (GPU if is_on_device(args[0]) else CPU, args[0].dtype, *args[1:])
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        to_device = was_on_device if device is None else _names_gpu(device)
        if to_device == was_on_device:
            return tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        if not non_blocking:
            self.wait("a blocking copy to the " + ("device" if to_device else "host"))
        return _Transfer.apply(tensor, dtype or tensor.dtype, to_device)

    def _check(self, function, name, args):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name == "tolist":
            self.wait("tolist")
        if function in RECURRENT:
            assert not torch.is_autocast_enabled("cuda"), "cuDNN would run this recurrent layer in float16"
            if args[-1] is True and len(args[0]) > CUDNN_LARGEST_BATCH:  # the last is batch_first
                raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")


class _Transfer(torch.autograd.Function):
    """A copy to the other side, whose gradient is copied back."""

    @staticmethod
    def forward(ctx, tensor, dtype, to_device):
        ctx.back = tensor.dtype, not to_device
        with thread_state(on_device=to_device, moving=True):
            return tensor.to(dtype, copy=True)

    @staticmethod
    def backward(ctx, grad):
        with torch._C.DisableTorchFunction():
            return _Transfer.apply(grad, *ctx.back), None, None


def _is_half_under_autocast(tensor):
    return torch.is_autocast_enabled("cuda") and tensor.dtype in (torch.float16, torch.bfloat16)


@contextmanager
def _autocast_of_device(on_device):
    """Gives the CPU the settings of CUDA's autocast, for one call."""
    before = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
    if on_device:
        torch.set_autocast_enabled("cpu", torch.is_autocast_enabled("cuda"))
        torch.set_autocast_dtype("cpu", torch.get_autocast_dtype("cuda"))
    try:
        yield
    finally:
        torch.set_autocast_enabled("cpu", before[0])
        torch.set_autocast_dtype("cpu", before[1])


class CudaRules(TorchDispatchMode):
    """What CUDA's operators accept, and which of them make the host wait."""

    def __init__(self, wait):
        super().__init__()
        self.wait = wait

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = tensors_in([args, *kwargs.values()])
            if this_thread.moving or not inputs:
                on_device = this_thread.on_device
            else:
                on_device = any(map(is_on_device, inputs))
                if on_device:
                    self._check(operator, args, kwargs, inputs)
            if on_device and this_thread.graph is not None:
                result = this_thread.graph.record_operator(operator, args, kwargs)
            else:
                result = operator(*args, **kwargs)
            return mark(result) if on_device and not operator._schema.is_mutable else result

    def _check(self, operator, args, kwargs, inputs):
        family = operator.overloadpacket
        on_host = [tensor for tensor in inputs if not is_on_device(tensor)]
        if family is aten.copy_:
            if on_host and not (args[2:] or [kwargs.get("non_blocking")])[0]:
                self.wait("a blocking copy_")
        elif family in INDEXING and is_on_device(args[0]):
            if on_host:
                self.wait("indexing with, or assigning, values from the host")
            if any(index.dtype == torch.bool for index in tensors_in(args[1])):
                self.wait("indexing with a mask")
        elif any(t.ndim for t in on_host) or (operator._schema.is_mutable and not is_on_device(inputs[0])):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {operator} found cuda:0 and cpu"
            )
        elif any(tag in operator.tags for tag in SIZED_BY_DATA) and kwargs.get("output_size") is None:
            self.wait(str(family))
        elif family is aten._fused_adamw_ and getattr(kwargs["lr"], "dtype", torch.float32) != torch.float32:
            raise RuntimeError("expected scalar type Float but found Double")
