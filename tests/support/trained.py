"""Trained models from Hugging Face, in the forms that people deploy. Built on first use, so for slow tests."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock
from onnx import TensorProto, helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

HOME = Path.home() / ".cache" / "opblame-models"
SENTENCES = ["the network is right on the desktop and wrong on the board .", "why ?"]


def cached(name, build):
    HOME.mkdir(parents=True, exist_ok=True)
    path = HOME / name
    with FileLock(HOME / f".{name}.lock"):
        if not path.exists():
            partial = HOME / f"partial-{name}"
            build(partial)
            partial.rename(path)
    return path


def download(repository, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)


def photographs(count=1):
    """Public-domain photographs that scikit-image ships, prepared as for ImageNet."""
    from PIL import Image
    from skimage import data

    sources = [data.chelsea(), data.astronaut(), data.coffee(), data.rocket()]
    images = [
        np.asarray(Image.fromarray(sources[i % 4]).resize((224, 224)))[:, :: -1 if i & 4 else 1] for i in range(count)
    ]
    batch = (np.stack(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"image": np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32)}


def sentences():
    """Of unequal length, so that the attention mask matters."""
    vocabulary = json.loads(Path(download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).read_text())["model"]["vocab"]
    rows = [[vocabulary[word] for word in f"[CLS] {text} [SEP]".split()] for text in SENTENCES]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows], np.int64)
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


class _Classifier:
    """Trained weights, and the nodes that PyTorch's exporter would write around them."""

    def __init__(self, repository):
        from safetensors.numpy import load_file

        self.trained = load_file(download(repository, "model.safetensors"))
        self.nodes, self.weights = [], []

    def node(self, op, name, *inputs, **attributes):
        names = [each if isinstance(each, str) else f"{name}.{index}" for index, each in enumerate(inputs)]
        self.weights += [
            numpy_helper.from_array(a, n) for a, n in zip(inputs, names, strict=True) if not isinstance(a, str)
        ]
        self.nodes.append(helper.make_node(op, names, [f"{name}_out"], name=name, **attributes))
        return f"{name}_out"

    def model(self, name, x):
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])
        logits = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", 1000])
        graph = helper.make_graph(self.nodes, name, [image], [logits], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


class _ResNet(_Classifier):
    """Each batch norm is folded into its convolution."""

    def conv(self, path, x, stride=1, relu=True):
        weight = self.trained[f"resnet.{path}.convolution.weight"]
        gain, bias, mean, variance = (
            self.trained[f"resnet.{path}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        factor, pads = gain / np.sqrt(variance + 1e-5), [weight.shape[-1] // 2] * 4
        folded = weight * factor[:, None, None, None], bias - mean * factor
        x = self.node(
            "Conv", f"{path}/Conv", x, *folded, strides=[stride] * 2, pads=pads, kernel_shape=weight.shape[2:]
        )
        return self.node("Relu", f"{path}/Relu", x) if relu else x

    def build(self, pad_and_pool):
        x = self.conv("embedder.embedder", "image", 2)
        x = self.node("MaxPool", "pooler/MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage, depth in enumerate([3, 4, 6, 3]):
            if stage == 2 and pad_and_pool:
                x = self.node("Pad", "extra/Pad", x, np.array([0, 0, 1, 1] * 2))
                x = self.node("AveragePool", "extra/AveragePool", x, kernel_shape=[3, 3])
            for block in range(depth):
                path, stride = f"encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
                y = self.conv(f"{path}.layer.1", self.conv(f"{path}.layer.0", x), stride)
                y = self.conv(f"{path}.layer.2", y, relu=False)
                shortcut = x if block else self.conv(f"{path}.shortcut", x, stride, relu=False)
                x = self.node("Relu", f"{path}/Relu", self.node("Add", f"{path}/Add", y, shortcut))
        x = self.node("Flatten", "Flatten", self.node("GlobalAveragePool", "GlobalAveragePool", x))
        x = self.node(
            "Gemm", "classifier", x, *(self.trained[f"classifier.1.{part}"] for part in ("weight", "bias")), transB=1
        )
        return self.model("resnet50", x)


class _ConvNeXt(_Classifier):
    def layer(self, op, path, x, **attributes):
        weight, bias = (self.trained[f"{path}.{part}"] for part in ("weight", "bias"))
        if op == "MatMul":
            return self.node("Add", f"{path}/Add", self.node(op, f"{path}/{op}", x, weight.T), bias)
        return self.node(op, f"{path}/{op}", x, weight, bias, **attributes)

    def norm(self, path, x):
        last = self.node("Transpose", f"{path}/Transpose", x, perm=[0, 2, 3, 1])
        return self.layer("LayerNormalization", path, last, epsilon=1e-6)

    def channels_first(self, path, x):
        return self.node("Transpose", f"{path}/Back", x, perm=[0, 3, 1, 2])

    def gelu(self, path, x):
        erf = self.node("Erf", f"{path}/Erf", self.node("Div", f"{path}/Div", x, np.array(2**0.5, np.float32)))
        twice = self.node("Mul", f"{path}/Mul", x, self.node("Add", f"{path}/Add", erf, np.array(1, np.float32)))
        return self.node("Mul", f"{path}/Half", twice, np.array(0.5, np.float32))

    def block(self, path, x):
        gamma = self.trained[f"{path}.gamma"]
        y = self.norm(f"{path}.norm", self.layer("Conv", f"{path}.conv_dw", x, group=gamma.size, pads=[3] * 4))
        y = self.gelu(f"{path}.mlp.act", self.layer("MatMul", f"{path}.mlp.fc1", y))
        y = self.node("Mul", f"{path}/Mul", self.layer("MatMul", f"{path}.mlp.fc2", y), gamma)
        return self.node("Add", f"{path}/Add", self.channels_first(path, y), x)

    def build(self):
        x = self.channels_first("stem", self.norm("stem.1", self.layer("Conv", "stem.0", "image", strides=[4, 4])))
        for stage, depth in enumerate([3, 3, 9, 3]):
            if stage:
                path = f"stages.{stage}.downsample"
                x = self.layer(
                    "Conv", f"{path}.1", self.channels_first(path, self.norm(f"{path}.0", x)), strides=[2, 2]
                )
            for block in range(depth):
                x = self.block(f"stages.{stage}.blocks.{block}", x)
        x = self.node("Flatten", "Flatten", self.norm("head.norm", self.node("GlobalAveragePool", "head.pool", x)))
        return self.model("convnext_tiny", self.layer("Gemm", "head.fc", x, transB=1))


def convnext_tiny():
    return cached("convnext-tiny.onnx", lambda path: onnx.save(_ConvNeXt("timm/convnext_tiny.fb_in1k").build(), path))


def resnet50(pad_and_pool=False):
    name = "resnet50-pad.onnx" if pad_and_pool else "resnet50.onnx"
    return cached(name, lambda path: onnx.save(_ResNet("microsoft/resnet-50").build(pad_and_pool), path))


def minilm():
    return cached(
        "minilm.onnx", lambda path: onnx.save(onnx.load(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), path)
    )


def halve(source, path, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True, **options), path)


def quantize(source, path, feeds):
    """Statically, to uint8 in QDQ form, calibrated on `feeds`."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, path, Reader(), activation_type=unsigned, weight_type=unsigned)


def calibrated(source, path, samples, **options):
    """By ONNX Runtime's static quantiser, with uint8 activations and by default int8 weights."""
    from onnxruntime import quantization

    batches = iter(samples)
    reader = type("Reader", (), {"get_next": lambda self: next(batches, None)})()
    quantization.quantize_static(source, path, reader, activation_type=quantization.QuantType.QUInt8, **options)
    return path


def crops(photos, count, side, seed=0):
    """Three quarters of each photograph in turn, at a random place, as 1 x 3 x side x side values of 0 to 1."""
    from PIL import Image

    generator = np.random.default_rng(seed)
    for photo in (photos[index % len(photos)] for index in range(count)):
        top, left = (generator.integers(0, size // 4) for size in photo.shape[:2])
        part = photo[top:, left:][: photo.shape[0] * 3 // 4, : photo.shape[1] * 3 // 4]
        picture = np.asarray(Image.fromarray(part).resize((side, side), Image.Resampling.BILINEAR), np.float32) / 255
        yield np.ascontiguousarray(picture.transpose(2, 0, 1)[None])


def in_float16(source):
    return cached(f"{source.stem}-fp16.onnx", lambda path: halve(source, path))


def in_uint8(source, feeds):
    return cached(f"{source.stem}-uint8.onnx", lambda path: quantize(source, path, feeds))
