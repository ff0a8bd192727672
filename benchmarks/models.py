"""Made-up models for the benchmark's questions of scale."""

import numpy as np
import onnx
from support.networks import Network, noise


def chain(folder, nodes):
    network, x = Network(x=noise(4, 32)), "x"
    for seed in range(nodes // 4):
        product = network.add("MatMul", x, noise(32, 32, seed=seed) / 32)
        x = network.add("Add", x, network.add("Tanh", network.add("Add", product, noise(32, seed=seed) / 8)))
    onnx.save(network.model(), folder / f"chain{nodes}.onnx")
    return folder / f"chain{nodes}.onnx"


# What to call it, its ops, the exit status, and the goal. ONNX Runtime 1.20 fuses a Pad and an AveragePool wrongly.
ON_ONE_TENSOR = [
    ("A Softmax", ["Softmax"], 0, 8),
    ("A Conv, a Relu and a Sigmoid", ["Conv", "Relu", "Sigmoid"], 0, 8),
    ("Locating a Pad and AveragePool", ["Relu", "Pad", "AveragePool"], 1, 8),
]


def on_one_tensor(folder, ops):
    network, x = Network(x=noise(1, 16, 2048, 2048)), "x"
    operands = {"Conv": [noise(16, 16, 3, 3) / 12], "Pad": [np.array([0, 0, 1, 1] * 2)]}
    attributes = {"Conv": {"pads": [1] * 4}, "AveragePool": {"kernel_shape": [3, 3]}}
    for op in ops:
        x = network.add(op, x, *operands.get(op, ()), **attributes.get(op, {}))
    return network.save(folder), network.feeds


def over_two_gigabytes(folder, width=8192, layers=9):
    """Returns the model and the size of its external data."""
    network, x = Network(x=noise(4, width)), "x"
    for layer in range(layers):
        x = network.add("Tanh", network.add("MatMul", x, f"weight{layer}"))
    model = network.model()
    generator = np.random.default_rng(0)
    with (folder / "large.data").open("wb") as file:
        for layer in range(layers):
            weight = generator.standard_normal((width, width), np.float32) / np.float32(width**0.5)
            tensor = model.graph.initializer.add(name=f"weight{layer}", data_type=1, dims=weight.shape, data_location=1)
            for key, value in {"location": "large.data", "offset": file.tell(), "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return folder / "large.onnx", (folder / "large.data").stat().st_size
