"""pnnx, from ONNX. Its program is run directly, as importing its package needs PyTorch."""

from __future__ import absolute_import, division

import glob
import io
import os
import re
import shutil
import sys
import tempfile

from ....worker.adapter import BadUsage, as_int, unknown
from ....worker.conversion import ConverterAdapter, run_converter
from ....worker.ends import Ends
from ....worker.hints import Any  # noqa: F401

_FLAGS = ("pnnx.fp16", "pnnx.optlevel")
_TYPES = {"float32": "f32", "float16": "f16", "float64": "f64", "int64": "i64", "int32": "i32", "uint8": "u8"}
_NO_BATCH = 233


class Converter(ConverterAdapter):
    def __init__(self, device):
        # type: (str) -> None
        homes = [home for home in sys.path if os.path.isfile(os.path.join(home, "pnnx", "pnnx"))]
        if not homes:
            raise ImportError("No module named 'pnnx'")
        self.device, self.program = device, os.path.join(homes[0], "pnnx", "pnnx")
        self.version = "".join(re.findall(r"pnnx-([\d.]+)\.dist-info$", "".join(glob.glob(homes[0] + "/pnnx-*"))))
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It has ONNX Runtime inside.

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        for key in settings:
            if key.startswith("pnnx.input"):
                raise BadUsage("%s is taken from the samples, for each part of the model. Leave it out." % key)
            if key not in _FLAGS:
                raise unknown("pnnx has no setting", key, _FLAGS)
        return {key: as_int(key, int(value) if isinstance(value, bool) else value) for key, value in settings.items()}

    def convert(self, model, settings, folder):
        # type: (Any, dict[str, Any], str) -> tuple[str, dict[str, Any]]
        ends, work = Ends(model), tempfile.mkdtemp()
        words = [self.program, "model.onnx"] + ["%s=%s" % (key[len("pnnx.") :], n) for key, n in settings.items()]
        if any(-1 in model.arguments["shapes"][name] for name in ends.inputs):
            shapes = (",".join(map(str, shape)) for shape in ends.shapes)
            spelled = ("[%s]%s" % (shape, _TYPES.get(kind, kind)) for shape, kind in zip(shapes, ends.types))
            words.append("inputshape=" + ",".join(spelled))
        try:
            for path in glob.glob(model.path + "*"):  # It writes beside its input.
                os.symlink(path, os.path.join(work, os.path.basename(path)))
            said = run_converter("pnnx", words, lambda: os.path.exists(os.path.join(work, "model_ncnn.py")), work)
            for name in ("model.ncnn.param", "model.ncnn.bin"):
                shutil.move(os.path.join(work, name), folder)
            with io.open(os.path.join(work, "model_ncnn.py"), encoding="utf-8", errors="replace") as file:
                example = file.read()
        finally:
            shutil.rmtree(work)
        return "model.ncnn.param", {
            "batch_axes": _batch_axes(example),
            "precision": {"weights": "float16"} if settings.get("pnnx.fp16", 1) else {},
            "warnings": [line for line in said if re.match(r"ignore |todo |unsupported |.* not supported", line)][:3],
        }


def _batch_axes(example):
    # type: (str) -> dict[str, int | None]
    """The axis that ncnn does without in each input and output, by the example code that pnnx writes."""
    axes = {}  # type: dict[str, int | None]
    for blob, code in re.findall(r'ex\.(?:input|extract)\("(\w+)"((?:\)\n)?.*)', example):
        axis = int((re.findall(r"(?:squeeze\(|batch_index=)(\d+)", code) or [_NO_BATCH])[0])
        axes[blob] = None if axis == _NO_BATCH else axis
    return axes
