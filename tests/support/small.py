"""ResNet-50 made small enough for devices that are emulated."""

import numpy as np
import onnx
from support import trained


def photograph():
    return {"image": np.ascontiguousarray(trained.photographs()["image"][:, :, 16:208:3, 16:208:3])}


def resnet50():
    """For pictures 64 pixels wide. QNN takes only fixed shapes."""

    def build(path):
        model = onnx.load(trained.resnet50())
        for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 64, 64), strict=True):
            dim.dim_value = size
        onnx.save(model, path)

    return trained.cached("resnet50-64.onnx", build)


def first_block():
    """With every tensor of a whole quantised ResNet-50 exposed, the emulated HTP takes minutes over one trial."""
    ends = ["image"], ["encoder.stages.0.layers.0/Relu_out"]
    return trained.cached("resnet50-64-block.onnx", lambda path: onnx.utils.extract_model(resnet50(), path, *ends))
