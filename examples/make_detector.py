"""Writes detector.onnx, its 8-bit form detector.int8.onnx and detector.npz into the current folder.

The weights are random. As in YOLO heads, boxes of 0 to 640 and scores of 0 to 1 share one output.
"""

import os

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from onnxruntime import quantization

DEPTH = 12
BACKBONE = "\n".join(
    f"[conv{i}] c{i} = Conv <pads = [1, 1, 1, 1]> (x{i}, weight{i}, bias{i}) [relu{i}] x{i + 1} = Relu (c{i})"
    for i in range(DEPTH)
)
TEXT = f"""
<ir_version: 8, opset_import: ["" : 17]>
detector (float[1, 8, 32, 32] x0) => (float[1, 10, 1024] detections)
<float side = {{640}}, float[4] box_bias = {{-1, 0, 1, 2}}, int64[3] flat = {{1, -1, 1024}}> {{
    {BACKBONE}
    [box_conv] a = Conv (x{DEPTH}, box_weight, box_bias)
    [box_sigmoid] b = Sigmoid (a)
    [box_scale] c = Mul (b, side)
    [box_reshape] boxes = Reshape (c, flat)
    [score_conv] d = Conv (x{DEPTH}, score_weight)
    [score_sigmoid] e = Sigmoid (d)
    [score_reshape] scores = Reshape (e, flat)
    [concat] detections = Concat <axis = 1> (boxes, scores)
}}
"""

generator = np.random.default_rng(0)
scales = {"box_weight": ((4, 8, 1, 1), 1 / 8), "score_weight": ((6, 8, 1, 1), 1 / 4)}
for i in range(DEPTH):
    scales |= {f"weight{i}": ((8, 8, 3, 3), 1 / 8), f"bias{i}": ((8,), 1 / 4)}
model = onnx.parser.parse_model(TEXT)
for name, (shape, scale) in scales.items():
    weight = (generator.standard_normal(shape) * scale).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
onnx.save(model, "detector.onnx")
feeds = {"x0": generator.random((1, 8, 32, 32), np.float32)}
np.savez("detector.npz", **feeds)


class Calibration(quantization.CalibrationDataReader):
    batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


unsigned = quantization.QuantType.QUInt8
quantization.quantize_static(
    "detector.onnx", "detector.int8.onnx", Calibration(), activation_type=unsigned, weight_type=unsigned
)
