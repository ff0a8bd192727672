"""The calculator that formats write their ops' meanings with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opblame.judge.arithmetic import Arithmetic
from opblame.judge.kernels.call import KERNELS, Call, radius_of
from opblame.judge.kernels.opaque import loosely, measure
from opblame.judge.kernels.tail import by_reference
from opblame.judge.sizes import check_request, check_shape
from opblame.judge.slabs import in_slabs
from opblame.model.values import CANONICAL_OPSET, Array, InvalidOperands, NotReplayable, Value


@dataclass
class Float64Calculator:
    """The kernels, with a record of what they met.

    `disputes` collects the points met on which sound runtimes disagree; `second_readings` go the other way. `consulted`
    collects the other programs that a result was taken from.
    """

    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    bounded: bool = True
    second_readings: frozenset[str] = frozenset()
    disputes: set[str] = field(default_factory=set)
    consulted: set[str] = field(default_factory=set)

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Value:
        values = [value if value is None or isinstance(value, Value) else Value.exact(value) for value in inputs]
        return self.apply(name, values, attributes)[0]

    def apply(
        self,
        name: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        *,
        outputs: int = 1,
        opset: int = CANONICAL_OPSET,
        domain: str = "",
    ) -> list[Value]:
        kernel = KERNELS.get(f"{domain}::{name}" if domain else name, by_reference)
        call = Call(
            name, domain, opset, inputs, attributes, outputs, self.bounded, self.arithmetic, self, self.disputed
        )
        try:
            with np.errstate(all="ignore"):
                check_request(call)
                result = in_slabs(kernel, call)
        except (ValueError, IndexError) as error:
            raise InvalidOperands(f"{name}: {error}") from error
        except (TypeError, AttributeError, KeyError, ArithmeticError, MemoryError) as error:
            check_shape(getattr(error, "shape", ()))  # numpy says what it could not allocate
            raise NotReplayable(f"{name}: {error}") from error
        if kernel is by_reference:
            self.consulted.add("onnx.reference")
        results = [result] if isinstance(result, Value) else list(result)
        for value in results:  # a broadcast is free until it is read
            check_shape(value.shape)
        if any(value.any_shape for value in call.given):
            return [replace(value, any_shape=True) for value in results]
        return results

    def opaque(self, function: Callable[..., Sequence[Array]], inputs: Sequence[Value | None]) -> list[Value]:
        with np.errstate(all="ignore"):
            return measure(self._bare_call(inputs), function)

    def loosen(self, value: Value, radius: Array | float) -> Value:
        return replace(value, radius=np.asarray(radius_of(value) + radius)) if self.bounded else value

    def borrowed(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Value | None]) -> list[Value]:
        """An op as a runtime computes it, in the model's own types."""
        call = self._bare_call(inputs)
        with np.errstate(all="ignore"):
            return [loosely(call, value) for value in measure(call, function, widen=False)]

    def _bare_call(self, inputs: Sequence[Value | None]) -> Call:
        return Call("", "", CANONICAL_OPSET, inputs, {}, 1, self.bounded, self.arithmetic, self, self.disputed)

    def disputed(self, question: str) -> bool:
        self.disputes.add(question)
        return question in self.second_readings
