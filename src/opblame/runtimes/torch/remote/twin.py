"""A model's twin: the same code on the CPU, in float64, with contiguous tensors and one thread."""

from __future__ import absolute_import, division

import contextlib
import re

import numpy as np
import torch

from ....worker.hints import Any  # noqa: F401
from . import settings
from .arguments import decode, mapped, tensors_in
from .fused import unfused
from .replay import run_step
from .tensors import dtype_name, from_array, is_dense, is_float, to_array

CPU = torch.device("cpu")
_PLAIN = {"set_num_threads": 1, "backends.mkldnn.enabled": False}
_WIDER = {"complex64": "complex128", "complex32": "complex128"}


def widened(tensor, dtype=torch.float64):
    # type: (Any, Any) -> Any
    """Through numpy where it can, since copying a strided tensor is a kernel too."""
    if not is_dense(tensor) or getattr(tensor, "is_quantized", False):
        return tensor.cpu().to(dtype) if is_float(tensor) else tensor.cpu()
    name = str(dtype).split(".")[-1] if is_float(tensor) else _WIDER.get(dtype_name(tensor), dtype_name(tensor))
    return from_array(to_array(tensor), {"dtype": name}, CPU)


@contextlib.contextmanager
def twinned(module, narrow, dtype=torch.float64, kept=None):
    # type: (Any, Any, Any, dict[int, Any] | None) -> Any
    """Swaps the module's tensors for the time being. Code that asks for float64's limits is told `narrow`'s.

    `kept` holds the widened parameters from one use to the next.
    """
    modules = list(module.modules()) if module is not None else []
    tables = [table for each in modules for table in (each._parameters, each._buffers, vars(each))]
    held = [
        (table, key, value)
        for table in tables
        for key, value in list(table.items())
        if isinstance(value, (torch.Tensor, list, tuple)) and tensors_in(value)
    ]
    tensors = {id(tensor): tensor for _, _, value in held for tensor in tensors_in(value)}
    wide = {key: kept[key] if kept and key in kept else widened(tensor, dtype) for key, tensor in tensors.items()}
    if kept is not None:
        kept.update((key, wide[key]) for key, tensor in tensors.items() if isinstance(tensor, torch.nn.Parameter))
    finfo, default = torch.finfo, torch.get_default_dtype()
    try:
        for table, key, value in held:
            table[key] = mapped(value, lambda tensor: wide[id(tensor)])
        torch.finfo = lambda type=dtype: finfo(narrow if type == dtype else type)
        torch.set_default_dtype(dtype)
        with settings.applied(_PLAIN):
            yield
    finally:
        torch.finfo = finfo
        torch.set_default_dtype(default)
        for table, key, value in held:
            table[key] = value


def in_place_of(function, args, kwargs, written, device):
    # type: (Any, Any, dict[str, Any], list[Any], Any) -> Any
    """The twin's result, in the types and on the device that the call itself would have given it."""
    floats = [tensor for tensor in tensors_in([args, kwargs]) if is_float(tensor)]
    if not floats:
        raise TypeError("without floats there is no twin")
    wide = {id(tensor): widened(tensor) for tensor in tensors_in([args, kwargs])}
    narrow = {id(wide[id(tensor)]): tensor for tensor in tensors_in([args, kwargs])}
    args, kwargs = mapped([list(args), kwargs], lambda tensor: wide[id(tensor)])
    with twinned(None, floats[0].dtype):
        result = function(*args, **kwargs)
    bases = {id(tensor._base) for tensor in wide.values() if tensor._base is not None}
    if not written and any(id(tensor._base) in bases for tensor in tensors_in(result)):
        raise TypeError("a view must be of the tensor itself")
    for tensor in written:
        tensor.copy_(wide[id(tensor)])

    def back(tensor):
        # type: (Any) -> Any
        if id(tensor) in narrow:
            return narrow[id(tensor)]
        return tensor.to(device, floats[0].dtype if tensor.dtype == torch.float64 else tensor.dtype)

    return mapped(result, back)


def compute(step, module, arrays, layouts, precision):
    # type: (dict[str, Any], Any, list[Any], dict[str, Any], str) -> list[Any]
    """A step's outputs from its inputs. `precision` is float32 only for what has no float64 kernel."""
    dtype, values = getattr(torch, precision), {}
    names = [layouts[name]["dtype"] for name in step["inputs"] + step["outputs"]]
    for name, array in zip(step["inputs"], arrays):
        kind = layouts[name]["dtype"]
        kind = precision if "float" in kind or kind.startswith("q") else _WIDER.get(kind, kind)
        values[name] = from_array(array, {"dtype": kind}, CPU)

    def decoder(value, tensor_of, device):
        # type: (Any, Any, Any) -> Any
        found = decode(value, tensor_of, device)
        return dtype if isinstance(found, torch.dtype) and found.is_floating_point else found

    narrow = getattr(torch, next((name for name in names if "float" in name), "float32"))
    plain = {key: value for key, value in step.items() if key not in ("flags", "autocast")}
    callee = settings.resolve(step["call"]) if module is None else module
    if module is not None and any(".quantized" in type(each).__module__ for each in module.modules()):
        module, callee = None, _dequantized(module, dtype)
    with twinned(module, narrow, dtype), unfused():
        results = run_step(plain, callee, values, CPU, decoder)
    return [array.astype(np.float64) if array.dtype.kind == "f" else array for array in map(to_array, results)]


def _dequantized(module, dtype):
    # type: (Any, Any) -> Any
    """A quantised layer as a function of floats. Its own forward would run the very kernel that is to be judged."""
    kind, functional = type(module).__name__, torch.nn.functional
    if "dynamic" in type(module).__module__ or not re.match(r"(Linear|Conv(Transpose)?)(ReLU)?(\dd)?$", kind):
        raise TypeError("a quantised %s has no equivalent in floats" % kind)
    weight, bias = [None if x is None else x.dequantize().to(CPU, dtype) for x in (module.weight(), module.bias())]

    def forward(x):
        # type: (Any) -> Any
        if kind.startswith("Linear"):
            y = functional.linear(x, weight, bias)
        elif module.padding_mode != "zeros":
            raise TypeError("a quantised %s with %s padding has no equivalent in floats" % (kind, module.padding_mode))
        else:
            names = ["stride", "padding", "dilation", "groups"] + (["output_padding"] if "Transpose" in kind else [])
            convolve = getattr(functional, ("conv_transpose" if "Transpose" in kind else "conv") + kind[-2:])
            y = convolve(x, weight, bias, **{name: getattr(module, name) for name in names})
        return y.clamp(min=0) if "ReLU" in kind else y

    return forward
