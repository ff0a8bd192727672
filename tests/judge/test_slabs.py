import numpy as np
import pytest
from support.networks import noise

from opblame.judge import slabs
from opblame.judge.calculator import Float64Calculator
from opblame.judge.kernels import contraction
from opblame.model.values import Value

X = Value(noise(2, 6, 9, 10), np.dtype("float32"), np.abs(noise(2, 6, 9, 10, seed=1)).astype(np.float64) * 1e-6)
USES = [
    ("Relu", [], {}),
    ("Greater", [noise(10)], {}),
    ("Div", [noise(6, 1, 1)], {}),
    ("Add", [noise(3, 1, 1, 9, 1)], {}),
    ("Softmax", [], {"axis": 2}),
    ("LayerNormalization", [noise(9, 10), noise(9, 10)], {"axis": -2}),
    ("AveragePool", [], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("Conv", [noise(4, 3, 3, 3), noise(4)], {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ("Conv", [noise(4, 6, 1, 1)], {}),
]


@pytest.mark.parametrize("slab", [7, 200])
@pytest.mark.parametrize(("op", "operands", "attributes"), USES)
def test_slabs_give_the_whole_result(op, operands, attributes, slab, monkeypatch):
    whole = Float64Calculator().op(op, X, *operands, **attributes)
    for module, name in ((slabs, "_LARGE"), (slabs, "_SLAB"), (contraction, "_MOST_GATHERED")):
        monkeypatch.setattr(module, name, slab)
    parted = Float64Calculator().op(op, X, *operands, **attributes)
    assert (parted.dtype, parted.radius is None) == (whole.dtype, whole.radius is None)
    np.testing.assert_allclose(parted.array, whole.array, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(*(0 if each.radius is None else each.radius for each in (parted, whole)), rtol=1e-6)
