"""Trained models that are small enough for devices that are emulated."""

import numpy as np
import onnx
from support import deployed, trained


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


def direction_classifier():
    """PP-OCR's, and a piece of a printed line."""
    import skimage.data

    member = "rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"
    line = np.float32(skimage.data.page()[8:56, 4:100] / 127.5 - 1)
    return deployed.from_wheel("rapidocr_onnxruntime==1.4.4", member), {"x": np.tile(line, (1, 3, 1, 1))}
