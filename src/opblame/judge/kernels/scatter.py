"""Writes at indices, which may repeat."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opblame.judge.kernels.call import Call, anything, bounded_by, kernel, radius_of, spread
from opblame.model.values import Array, Value, is_float

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@kernel("Scatter", "ScatterElements", "ScatterND")
def scatter(call: Call) -> Value:
    data, indices, updates = call[0], call[1], call[2]
    if call.get("reduction") == "mean":
        return _mean(call)
    if call.name == "ScatterND":
        places = list(np.moveaxis(indices.array, -1, 0))
    else:
        places = list(np.indices(indices.shape, sparse=True))
        places[call.get("axis", 0)] = indices.array
    reduction = None if call.get("reduction", "none") == "none" else _REDUCTIONS[call.get("reduction")]

    def write(function: np.ufunc | None, start: Array, values: Array | int) -> Array:
        result = np.array(start)
        if function is None:
            result[tuple(places)] = values
        else:
            function.at(result, tuple(places), values)
        return result

    result = write(reduction, data.wide, updates.wide)
    if indices.radius is not None:
        return anything(Value(result, data.dtype))
    if not call.bounded or result.dtype.kind in "OSU":
        return Value(result, data.dtype)
    writes = write(np.add, np.zeros(data.shape), 1)
    if reduction is None:  # which of several writes to one place wins is not defined
        return bounded_by(
            result, data.dtype, np.where(writes > 1, np.inf, write(None, radius_of(data), radius_of(updates)))
        )
    most = int(writes.max(initial=0))
    slack = call.arithmetic.drift(most) + call.slack(data.dtype, 0, most**0.5 / 4) if is_float(data.dtype) else 0.0
    if reduction is np.multiply:
        sizes = [np.abs(value.array, dtype=np.float64) for value in (data, updates)]
        high = write(reduction, sizes[0] + spread(data, slack), sizes[1] + spread(updates, slack))
        return call.rounded(result, data.dtype, high - write(reduction, *sizes))
    return call.rounded(result, data.dtype, write(np.add, spread(data, slack), spread(updates, slack)))


def _mean(call: Call) -> Value:
    adding = replace(call, attributes={**call.attributes, "reduction": "add"})
    ones = [Value.exact(np.ones(value.shape, np.int64)) for value in (call[0], call[2])]
    counts = scatter(replace(adding, inputs=[ones[0], call[1], ones[1]])).array
    if is_float(call[0].dtype):
        return call.calculator.op("Div", scatter(adding), counts.astype(np.float64))
    data, updates = (Value(value.array.astype(np.int64), np.dtype("int64"), value.radius) for value in call.given[::2])
    total = scatter(replace(adding, inputs=[data, call[1], updates]))
    return call.rounded(total.array // counts, call[0].dtype, total.radius)
