"""MNN's converter, through the library behind its command."""

from __future__ import absolute_import, division

import importlib
import os
import re

from ....worker.adapter import BadUsage, unknown
from ....worker.conversion import ConverterAdapter, run_converter
from ....worker.hints import Any  # noqa: F401

_OURS = ("framework", "modelFile", "MNNModel", "keepInputFormat")


class Converter(ConverterAdapter):
    def __init__(self, device):
        # type: (str) -> None
        self.device, self.version = device, importlib.import_module("MNN").version()
        self.tools = importlib.import_module("_tools")

    def _run(self, words, made):
        # type: (list[str], Any) -> list[str]
        return run_converter("MNNConvert", lambda: self.tools.mnnconvert(["MNNConvert"] + words), made)

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        flags = re.findall(r"^(?:-\w, )?--(\w+)", "\n".join(self._run(["--help"], lambda: True)), re.MULTILINE)
        for key in settings:
            if key[len("convert.") :] in _OURS:
                raise BadUsage("%s is set by opblame. Leave it out." % key)
            if key[len("convert.") :] not in flags:
                raise unknown("MNNConvert %s has no flag" % self.version, key, ["convert." + flag for flag in flags])
        return {key: int(value) if isinstance(value, bool) else value for key, value in settings.items()}

    def convert(self, model, settings, folder):
        # type: (Any, dict[str, Any], str) -> tuple[str, dict[str, Any]]
        made = os.path.join(folder, "model.mnn")
        words = ["-f", "ONNX", "--bizCode", "x", "--modelFile", model.path, "--MNNModel", made, "--keepInputFormat=1"]
        # It takes a flag such as --fp16 for set, whatever its value.
        chosen = {key[len("convert.") :]: value for key, value in settings.items() if value or key != "convert.fp16"}
        said = self._run(words + ["--%s=%s" % flag for flag in chosen.items()], lambda: os.path.exists(made))
        return "model.mnn", {
            "precision": {"weights": "float16"} if "fp16" in chosen else {},
            "outputs_only": "the converter quantises the weights" if chosen.get("weightQuantBits") else "",
            "warnings": [line for line in said if re.search(r"(?i)error|not support|can't|don't", line)][:3],
        }
