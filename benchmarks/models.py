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
