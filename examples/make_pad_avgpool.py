"""Writes pad_avgpool.onnx: a small network with a Pad before an AveragePool.

ONNX Runtime 1.20.1 folds the two into one pool that leaves the zeros out of its divisor:
https://github.com/microsoft/onnxruntime/issues/22177
"""

from pathlib import Path

import numpy as np
import onnx

TEXT = """
<ir_version: 8, opset_import: ["" : 13]>
classifier (float[1, 3, 16, 16] image) => (float[1, 8, 1, 1] scores) <int64[8] border = {0, 0, 1, 1, 0, 0, 1, 1}> {
    ["stem/conv"] a = Conv <pads = [1, 1, 1, 1]> (image, stem)
    ["stem/relu"] b = Relu (a)
    ["block/conv"] c = Conv <pads = [1, 1, 1, 1]> (b, block)
    ["block/add"] d = Add (b, c)
    ["block/relu"] e = Relu (d)
    ["down/pad"] f = Pad (e, border)
    ["down/pool"] g = AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (f)
    ["head/conv"] h = Conv (g, head)
    ["head/mean"] scores = GlobalAveragePool (h)
}
"""

model = onnx.parser.parse_model(TEXT)
generator = np.random.default_rng(0)
for name, shape in {"stem": (8, 3, 3, 3), "block": (8, 8, 3, 3), "head": (8, 8, 1, 1)}.items():
    weight = generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
onnx.save(model, Path(__file__).with_name("pad_avgpool.onnx"))
