"""distilbert/distilgpt2 as exporters spell it before opset 17. The squares in its layer norms pass float16's range."""

import numpy as np
import onnx
from support import trained
from support.networks import Network

# "The quick brown fox jumps over the lazy dog."
TOKENS = {"ids": np.array([[464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13]])}


def _build():
    from safetensors.numpy import load_file

    loaded = load_file(trained.download("distilbert/distilgpt2", "model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in loaded.items()}
    network = Network(opset=13, **TOKENS)
    add, length, scalar = network.add, TOKENS["ids"].shape[1], np.float32

    def norm(x, name):
        centred = add("Sub", x, add("ReduceMean", x, axes=[-1]))
        variance = add("ReduceMean", add("Pow", centred, scalar(2)), axes=[-1])
        standard = add("Div", centred, add("Sqrt", add("Add", variance, scalar(1e-5))))
        return add("Add", add("Mul", standard, weights[f"{name}.weight"]), weights[f"{name}.bias"])

    def linear(x, name):
        return add("Add", add("MatMul", x, weights[f"{name}.weight"]), weights[f"{name}.bias"])

    def heads(x, order):
        return add("Transpose", add("Reshape", x, np.array([1, length, 12, 64])), perm=order)

    def gelu(x):
        inner = add("Mul", add("Add", x, add("Mul", add("Pow", x, scalar(3)), scalar(0.044715))), scalar(0.7978846))
        return add("Mul", add("Mul", x, scalar(0.5)), add("Add", add("Tanh", inner), scalar(1)))

    x = add(
        "Add", add("Gather", weights["wte.weight"][: TOKENS["ids"].max() + 1], "ids"), weights["wpe.weight"][:length]
    )
    for block in (f"h.{index}" for index in range(6)):
        q, k, v = add("Split", linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn"), axis=2, outputs=3)
        scores = add("Div", add("MatMul", heads(q, [0, 2, 1, 3]), heads(k, [0, 2, 3, 1])), scalar(8))
        scores = add("Softmax", add("Where", np.tri(length, dtype=bool), scores, scalar(-1e4)))
        y = add("Transpose", add("MatMul", scores, heads(v, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = add("Add", x, linear(add("Reshape", y, np.array([1, length, 768])), f"{block}.attn.c_proj"))
        x = add("Add", x, linear(gelu(linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")), f"{block}.mlp.c_proj"))
    norm(x, "ln_f")
    return network.model()


def distilgpt2():
    return trained.cached("distilgpt2.onnx", lambda path: onnx.save(_build(), path))
