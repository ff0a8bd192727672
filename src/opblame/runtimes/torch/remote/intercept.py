"""Sees every call of a module, function or tensor method, by wrapping them for the length of one forward.

Hooks and torch function modes would be tidier. But old releases lack the modes, and both make new releases leave
their fast paths, which are the kernels under suspicion.
"""

from __future__ import absolute_import, division

import contextlib
import ctypes
import inspect
import sys

import torch
import torch.nn.functional

from ....worker.hints import Any  # noqa: F401

OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
_SPECIAL = ["__%s%s__" % (form, name) for name in OPERATORS.split() for form in ("", "r", "i")]
_SPECIAL += ["__%s__" % name for name in ("neg", "abs", "invert", "getitem", "setitem")]
_SPECIAL += ["__%s__" % name for name in ("eq", "ne", "lt", "le", "gt", "ge")]
# These hand a tensor's values to Python, where nothing can follow them.
ESCAPES = ["item", "tolist", "numpy", "data_ptr", "equal", "allclose", "is_nonzero"]
ESCAPES += ["__bool__", "__nonzero__", "__int__", "__float__", "__index__"]
_IGNORED = """size dim ndimension numel nelement stride storage storage_offset untyped_storage storage_type element_size
get_device is_contiguous is_floating_point is_complex is_tensor requires_grad_ detach_ register_hook retain_grad
from_numpy result_type manual_seed share_memory_ record_stream has_names q_scale q_zero_point qscheme"""
_VIEWS = ("T", "mT", "H", "mH", "real", "imag")
# Code that reads these may take another path on the CPU in float64.
_TRAITS = ("dtype", "device", "is_cuda", "is_cpu")
_RECURRENT = [name + cell for name in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell")]
_ABSENT = object()


def _functions():
    # type: () -> Any
    """Each one's owner, its name, and the path under torch by which it is found again."""
    native = set(dir(torch._C._VariableFunctions)) | set(getattr(torch.functional, "__all__", ()))
    for name in native.intersection(vars(torch)):
        yield torch, name, name
    for path in ("nn.functional", "linalg", "fft", "special"):
        owner = sys.modules.get("torch." + path)
        for name, value in list(vars(owner).items()) if owner else ():
            home = getattr(value, "__module__", "")
            is_own = inspect.isbuiltin(value) or home == "torch." + path
            is_own |= home == "torch._jit_internal" and "pool" in name  # where old releases make their max pools
            if is_own and not name.startswith(("_", "has_torch", "handle_torch")):
                yield owner, name, path + "." + name
    for owner in filter(None, map(sys.modules.get, ("torch._VF", "torch.nn._VF"))):
        for name in native.intersection(_RECURRENT):
            yield owner, name, name
    for name in dir(torch.Tensor):
        if not name.startswith("_") or name in _SPECIAL or name in ESCAPES:
            yield torch.Tensor, name, "Tensor." + name


def _wrapped(listener, path, function):
    # type: (Any, str, Any) -> Any
    def wrapper(*args, **kwargs):
        # type: (*Any, **Any) -> Any
        return function(*args, **kwargs) if listener.busy else listener.function(path, function, args, kwargs)

    wrapper.__name__ = str(path.rpartition(".")[2])
    return wrapper


def _replacements(listener):
    # type: (Any) -> list[tuple[Any, str, Any]]
    found, ignored = [], set(_IGNORED.split())
    for owner, name, path in _functions():
        function = getattr(owner, name)
        if inspect.isroutine(function) and name not in ignored and not name.startswith("_assert"):
            found.append((owner, name, _wrapped(listener, path, function)))

    def trait(descriptor):
        # type: (Any) -> Any
        return property(lambda tensor: listener.peek() or descriptor.__get__(tensor))

    for name in filter(lambda name: hasattr(torch.Tensor, name), _VIEWS + _TRAITS):
        descriptor = getattr(torch.Tensor, name)
        view = _wrapped(listener, "Tensor.%s.__get__" % name, descriptor.__get__)
        found.append((torch.Tensor, name, property(view) if name in _VIEWS else trait(descriptor)))

    def operator(call):
        # type: (Any) -> Any
        def wrapper(*args, **kwargs):
            # type: (*Any, **Any) -> Any
            bound = call.__get__(args[0])
            return _wrapped(listener, "ops.%s" % args[0], bound)(*args[1:], **kwargs)

        return wrapper

    classes = [getattr(sys.modules.get("torch._ops"), name, None) for name in ("OpOverload", "OpOverloadPacket")]
    found += [(each, "__call__", operator(each.__call__)) for each in classes if each is not None]
    call_module = vars(torch.nn.Module)["__call__"]

    def module_call(*args, **kwargs):
        # type: (*Any, **Any) -> Any
        bound = call_module.__get__(args[0])
        return bound(*args[1:], **kwargs) if listener.busy else listener.module(args[0], bound, args[1:], kwargs)

    return found + [(torch.nn.Module, "__call__", module_call)]


def _sequence_slots():
    # type: () -> list[tuple[Any, Any]]
    """Giving a class `__getitem__` makes CPython take it for a sequence for good, and torch.tensor([x, y]) then fails.

    Returns the `sq_item` slot of each class of tensor, and its value.
    """
    slots, pending = [], [torch.Tensor]
    while pending:
        kind = pending.pop()
        pending += type.__subclasses__(kind)
        fields = (ctypes.c_size_t * 14).from_address(id(kind))
        if fields[4] == kind.__basicsize__ and fields[13]:
            slot = ctypes.c_size_t.from_address(fields[13] + 3 * ctypes.sizeof(ctypes.c_size_t))
            slots.append((slot, slot.value))
    return slots


@contextlib.contextmanager
def intercepted(listener, modules):
    # type: (Any, Any) -> Any
    """While `listener.busy` is false, calls go to its `function` and `module`, and reading a trait calls `peek`."""
    replacements, slots = _replacements(listener), _sequence_slots()
    by_identity = {id(getattr(owner, name)): new for owner, name, new in replacements if inspect.ismodule(owner)}
    # Functions that were taken out of torch earlier: `from torch import cat`, or `self.act = F.gelu`.
    files = {sys.modules.get(type(module).__module__) for module in modules}
    tables = [vars(module) for module in modules]
    tables += [vars(file) for file in files if file is not None and not file.__name__.startswith("torch.")]
    tables.append(getattr(sys.modules.get("torch.nn.modules.rnn"), "_rnn_impls", {}))
    taken = [(table, key, value) for table in tables for key, value in table.items() if id(value) in by_identity]
    originals = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name, _ in replacements]

    def settle():
        # type: () -> None
        for slot, value in slots:
            slot.value = value

    try:
        for owner, name, new in replacements:
            setattr(owner, name, new)
        for table, key, value in taken:
            table[key] = by_identity[id(value)]
        settle()
        yield
    finally:
        for owner, name, old in originals:
            if old is not _ABSENT:
                setattr(owner, name, old)
            elif name in vars(owner):
                delattr(owner, name)
        for table, key, value in taken:
            table[key] = value
        settle()
