"""What a step means: by our own kernels where there is one, else by its float64 twin in a worker."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opblame.errors import TargetError
from opblame.formats.torch.kernels import TorchCall, kernel_for
from opblame.formats.torch.kernels.table import Kernel, cast
from opblame.formats.torch.kernels.transformer import BLOCKS
from opblame.formats.torch.nested import lengths_in, padded
from opblame.formats.torch.program import Layout, Program, Step, dtype_of
from opblame.model.values import Array, Calculator, InvalidOperands, NotReplayable, Value, is_float, open_if
from opblame.runtimes.torch.remote.layouts import written_through

_SINGLE, _TF32 = 2.0**-23, 2.0**-10
# A tensor is wrong at four radii in one element, and at one and a half throughout. Requantising may err by one step.
_QUANTISATION_STEPS = 0.7
_QUANTISED_RANGES = {"quint8": (0, 255), "qint8": (-128, 127), "qint32": (-(2**31), 2**31 - 1)}
_CONTRACTIONS = ("conv", "mm", "linear", "attention", "lstm", "gru", "rnn", "transformer", "dot", "dist", "einsum")


@dataclass(frozen=True)
class Interpreter:
    program: Program
    layouts: Mapping[str, Layout]
    calculator: Calculator
    tf32: bool
    resized: bool

    def step(self, step: Step, scope: Mapping[str, Value]) -> list[Value]:
        if "body" in step:
            try:
                return self._by_body(step, scope)
            except NotReplayable as error:
                # The module's twin can take the plain path around a fused call. It has the traced sizes only.
                if self.resized or isinstance(error, InvalidOperands) or not step.get("fused"):
                    raise
        inputs = [scope[name] for name in step["inputs"]]
        if "views" in step:
            return [_through_view(step, *inputs)]
        try:
            results = self._by_kernel(step, scope)
        except NotReplayable as error:
            if self.resized and isinstance(error, InvalidOperands):
                raise
            try:
                results = self._by_twin(step, inputs)
            except NotReplayable as failure:
                raise (error if isinstance(error, InvalidOperands) else failure) from None
        results = open_if(any(value.any_shape for value in inputs), results)
        return [self._stored(value, self.layouts[name]) for name, value in zip(step["outputs"], results, strict=True)]

    def _by_body(self, step: Step, scope: Mapping[str, Value]) -> list[Value]:
        inner = dict(scope)
        for call in step["body"]:
            inner |= zip(call["outputs"], self.step(call, inner), strict=True)
        return [inner[name] for name in step["outputs"]]

    def _by_kernel(self, step: Step, scope: Mapping[str, Value]) -> list[Value]:
        kinds = [self.layouts[name]["dtype"] for name in (*step["inputs"], *step["outputs"])]
        kernel = kernel_for(step["call"]) if "call" in step else None
        if kernel is None or any("complex" in kind for kind in kinds):
            raise NotReplayable(step["op"])
        dtype = dtype_of(self.layouts[step["outputs"][0]])
        if "autocast" in step and is_float(dtype):
            scope = {
                name: cast(self.calculator, scope[name], dtype) if is_float(scope[name].dtype) else scope[name]
                for name in step["inputs"]
            }
        lengths = lengths_in(step, self.layouts, scope)
        call = TorchCall(self.calculator, dtype, self.program.release, len(step["outputs"]), lengths)
        if kernel not in BLOCKS:
            return _called(kernel, call, step, scope)

        def exactly(*arrays: Array) -> list[Array]:
            given = dict(zip(step["inputs"], map(Value.exact, arrays), strict=True))
            return [value.wide for value in _called(kernel, replace(call, dtype=np.dtype("float64")), step, given)]

        # The budgets of a block's many stages would add up to excuse a fault.
        return self._measured(step, exactly, [scope[name] for name in step["inputs"]])

    def _by_twin(self, step: Step, inputs: Sequence[Value]) -> list[Value]:
        if step.get("nested") or any("lengths" in self.layouts[name] for name in (*step["inputs"], *step["outputs"])):
            raise NotReplayable("it works on nested tensors, and the plain path gives other values for their padding")
        return self._measured(step, lambda *arrays: self._twin(step, arrays), inputs)

    def _measured(self, step: Step, function: Callable[..., list[Array]], inputs: Sequence[Value]) -> list[Value]:
        dtypes = [dtype_of(self.layouts[name]) for name in step["outputs"]]
        if not all(map(is_float, dtypes)):  # a choice between near ties may fall either way
            inputs = [self._share(value, _SINGLE) for value in inputs]
        results = self.calculator.opaque(function, inputs)
        contracts = "module" in step or any(word in step["op"] for word in _CONTRACTIONS)
        loosened = []
        for value, dtype in zip(results, dtypes, strict=True):
            if is_float(dtype) and value.array.size and (contracts or dtype.itemsize < 4):
                # Inside it, sums are long and each stage is rounded.
                epsilon = 2.0**-7 if dtype.name == "bfloat16" else _TF32 if dtype.itemsize < 4 or self.tf32 else 0.0
                size = np.nan_to_num(np.abs(value.wide), posinf=0)
                value = self.calculator.loosen(value, (epsilon + 64 * _SINGLE) * (size + size.mean()))
            loosened.append(value)
        return loosened

    def _share(self, value: Value, share: float) -> Value:
        if not is_float(value.dtype):
            return value
        return self.calculator.loosen(value, np.nan_to_num(np.abs(value.wide), posinf=0) * share)

    def _twin(self, step: Step, arrays: Sequence[Array]) -> list[Array]:
        """Float32 on the CPU will do where that is neither the target's own kernel nor a coarser type."""
        program = self.program
        narrow = any(self.layouts[name]["dtype"].endswith("float16") for name in step["inputs"])
        elsewhere = program.reference is not None or program.description["device"] != "cpu"
        failures = []
        for precision in ("float64", "float32") if narrow or elsewhere else ("float64",):
            try:
                reply = program.twin(step, arrays, self.layouts, precision)
            except TargetError as error:
                reply = {"failure": str(error).splitlines()[0]}
            if "arrays" in reply:
                return [np.asarray(array) for array in reply["arrays"]]
            failures.append(reply["failure"])
        raise NotReplayable(f"on the CPU in float64 it fails: {failures[0][:200]}")

    def _stored(self, value: Value, layout: Layout) -> Value:
        value = cast(self.calculator, value, dtype_of(layout))
        if layout.get("lengths"):
            return padded(self.calculator, value, layout["lengths"])
        if "scale" not in layout:
            return value
        scale, zero = layout["scale"], layout["zero_point"]
        low, high = _QUANTISED_RANGES.get(layout["dtype"], (-np.inf, np.inf))
        levels = np.clip(np.rint(value.wide / scale) + zero, low, high) - zero
        return self.calculator.loosen(replace(value, array=np.asarray(levels * scale)), scale * _QUANTISATION_STEPS)


def _called(kernel: Kernel, call: TorchCall, step: Step, scope: Mapping[str, Value]) -> list[Value]:
    args = _decoded(step["args"], scope)
    kwargs = {key: _decoded(value, scope) for key, value in step["kwargs"].items() if key not in ("inplace", "out")}
    try:
        inspect.signature(kernel).bind(call, *args, **kwargs)
        with np.errstate(all="ignore"):
            result = kernel(call, *args, **kwargs)
    except (ValueError, IndexError) as error:
        raise InvalidOperands(f"{step['op']}: {error}") from error
    except (TypeError, AttributeError, KeyError, ArithmeticError) as error:  # another overload than the kernel's
        raise NotReplayable(f"{step['op']}: {error}") from error
    results = [result] if isinstance(result, Value) else list(result)
    if len(results) != len(step["outputs"]):
        raise InvalidOperands(f"{step['op']} gives {len(results)} tensors, not {len(step['outputs'])}")
    return results


def _through_view(step: Step, old: Value, new: Value) -> Value:
    try:
        array = written_through(old.wide, new.wide, *step["views"])
        if old.radius is None and new.radius is None:
            return Value(array, old.dtype)
        before, after = (np.zeros(each.shape) if each.radius is None else each.radius for each in (old, new))
        return Value(array, old.dtype, written_through(before, after, *step["views"]))
    except ValueError as error:
        raise InvalidOperands(str(error)) from error


def _decoded(value: Any, scope: Mapping[str, Value]) -> Any:
    """Types, devices and memory formats become their names."""
    match value:
        case list():
            return [_decoded(item, scope) for item in value]
        case {"tensor": name}:
            return scope[name]
        case {"tuple": items}:
            return tuple(_decoded(items, scope))
        case {"dict": pairs}:
            return dict(_decoded(pairs, scope))
        case {"slice": parts}:
            return slice(*_decoded(parts, scope))
        case {"float": text}:
            return float(text)
        case {"ellipsis": _}:
            return ...
        case {"torch": name} | {"device": name}:
            return name
    return value
