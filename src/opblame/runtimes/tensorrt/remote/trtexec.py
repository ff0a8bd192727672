"""Building and running through the trtexec program, for boards whose Python has no bindings."""

from __future__ import absolute_import, division

import ctypes
import ctypes.util
import os
import re
import shutil
import subprocess
import sys
import tempfile

import numpy as np

from ....worker.adapter import BadUsage, Refused
from ....worker.hints import Any  # noqa: F401
from .profiles import profile_range

# Each setting's spellings, the newest first. One that starts with ! is given when the setting is false.
TRTEXEC_OPTIONS = {
    "fp16": ["--fp16"],
    "bf16": ["--bf16"],
    "int8": ["--int8"],
    "tf32": ["!--noTF32"],
    "gpu_fallback": ["--allowGPUFallback"],
    "strongly_typed": ["--stronglyTyped"],
    "DLA_core": ["--useDLACore=%d"],
    "builder_optimization_level": ["--builderOptimizationLevel=%d"],
    "workspace": ["--memPoolSize=workspace:%d", "--workspace=%d"],
    "calibration_cache": ["--calib=%s"],
    "timing_cache": ["--timingCacheFile=%s"],
    "plugins": ["--staticPlugins=%s", "--plugins=%s"],
}
_EXPORTED = re.compile(
    r'"name" : "([^\n]*)"\s*,\s*"dimensions" : "([^\n]*)"\s*,\s*"values" : \[ '
    r"(?:Final shape is ([^\n]*) reported by [^\n]*\n)?(.*?) \]\r?\n",
    re.DOTALL,
)
# Until these releases a value of such a type is exported as the one character that has its bits.
_NUMBERS_SINCE = {"int8": (8, 5), "uint8": (10, 16)}


def find_trtexec():
    # type: () -> str | None
    folders = os.environ.get("PATH", "").split(os.pathsep) + ["/usr/src/tensorrt/bin"]
    paths = [os.path.join(folder, "trtexec") for folder in folders if folder]
    return next((path for path in paths if os.access(path, os.X_OK)), None)


class Trtexec(object):
    def __init__(self, program):
        # type: (str) -> None
        self._program = program
        self._help = self._call(["--help"])[1]
        stated = re.search(r"\[TensorRT v(\d+)\]", self._help)
        # Before TensorRT 8 only the library says.
        number = (
            int(stated.group(1)) if stated else ctypes.CDLL(ctypes.util.find_library("nvinfer")).getInferLibVersion()
        )
        major, rest = divmod(number, 1000 if number < 10000 else 10000)
        self.major, self.version = major, "%d.%d.%d" % (major, rest // 100, rest % 100)
        self._release = (major, rest // 100)

    def spelling(self, *options):
        # type: (*str) -> str | None
        """The first that this release takes."""
        return next((each for each in options if re.search(each.strip("!").split("=")[0] + r"\b", self._help)), None)

    def _call(self, arguments):
        # type: (list[str]) -> tuple[int, str]
        child = subprocess.Popen([self._program] + arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = child.communicate()[0].decode("ascii", "ignore")
        return child.returncode, str(output)

    def _succeed(self, arguments):
        # type: (list[str]) -> str
        status, output = self._call(arguments)
        complaints = re.findall(r"\[([EW])\] (?:\[TRT\] )?(.*)", output)
        sys.stderr.writelines("[TRT] %s\n" % text for _, text in complaints)
        errors = [text for level, text in complaints if level == "E"]
        if status < 0 and not errors:  # Its crash is the trial's.
            sys.stderr.flush()
            os.kill(os.getpid(), -status)
        if status:
            # The parser first prints the node, then where it gave up, and the reason on a line of its own.
            reason = re.search(r"^\[\d+\] .*", output, re.MULTILINE)
            said = errors[:1] + ([reason.group()] if reason else [])
            raise Refused(" ".join(said) or "trtexec failed: %s" % output[-300:])
        return output

    def _options(self, settings, keys):
        # type: (dict[str, Any], Any) -> list[str]
        options = []  # type: list[str]
        for key in sorted(set(keys).intersection(settings)):
            option, value = self.spelling(*TRTEXEC_OPTIONS[key]), settings[key]
            if option and "%" in option and value != -1:
                options += [option % each for each in (value if isinstance(value, list) else [value])]
            elif option and "%" not in option and bool(value) != option.startswith("!"):
                options.append(option.strip("!"))
        return options

    def _pairs(self, option, values):
        # type: (str, dict[str, Any]) -> list[str]
        if any("," in name or "'" in name for name in values):
            raise BadUsage("trtexec cannot name an input with a comma or a quote in it. Rename the tensor.")
        # Whatever their help says, 7.1 to 8.2 take the quotes in --loadInputs for a part of the name.
        quotes = "single quotes" in self._help and not (7, 1) <= self._release < (8, 4)
        form = "'%s':%s" if quotes else "%s:%s"
        texts = {name: "x".join(map(str, each)) if isinstance(each, list) else each for name, each in values.items()}
        return [option + "=" + ",".join(form % pair for pair in sorted(texts.items()))] if values else []

    def build(self, path, declared, feeds, settings, plan):
        # type: (str, dict[str, Any], dict[str, Any], dict[str, Any], str) -> None
        """`declared` holds each input's shape, with -1 for a dynamic axis. The engine goes to the file `plan`."""
        dynamic = [name for name in declared if -1 in declared[name]]
        ranges = {name: profile_range(name, declared[name], feeds[name].shape, settings) for name in dynamic}
        arguments = ["--onnx=" + path, "--saveEngine=" + plan] + self._options(settings, TRTEXEC_OPTIONS)
        arguments.append(self.spelling("--skipInference") or "--buildOnly")
        if self.major < 8:
            arguments.append("--explicitBatch")
        for end, option in enumerate(("--minShapes", "--optShapes", "--maxShapes")):
            arguments += self._pairs(option, {name: shapes[end] for name, shapes in ranges.items()})
        self._check_nothing_made_up(self._succeed(arguments))

    def execute(self, plan, declared, feeds, settings, types):
        # type: (str, dict[str, Any], dict[str, Any], dict[str, Any], dict[str, str]) -> dict[str, Any]
        """Outputs are printed with six digits, and come back as float64 whatever their `types` in the model."""
        folder = tempfile.mkdtemp()
        try:
            files = {name: os.path.join(folder, "%d.bin" % index) for index, name in enumerate(feeds)}
            narrowed = {"float64": "float32", "int64": "int32" if self.major < 10 else "int64"}
            for name, array in feeds.items():
                array.astype(narrowed.get(array.dtype.name, array.dtype)).tofile(files[name])
            export = os.path.join(folder, "outputs.json")
            arguments = ["--loadEngine=" + plan, "--exportOutput=" + export, "--iterations=1", "--duration=0"]
            arguments += ["--warmUp=0"] + self._options(settings, ("plugins", "DLA_core"))
            dynamic = {name: list(feeds[name].shape) for name in feeds if -1 in declared.get(name, ())}
            arguments += self._pairs("--loadInputs", files) + self._pairs("--shapes", dynamic)
            self._check_nothing_made_up(self._succeed(arguments))
            with open(export, "rb") as file:
                return self._exported(file.read(), types)
        finally:
            shutil.rmtree(folder)

    def _exported(self, data, types):
        # type: (bytes, dict[str, str]) -> dict[str, Any]
        """Not read as JSON, which has no nan, inf or bare characters."""
        outputs = {}
        for name, stated, final, text in _EXPORTED.findall(data.decode("latin-1")):
            name, shape = name.encode("latin-1").decode("utf-8"), final or stated
            kind = np.dtype(types.get(name, "float32")).name
            try:
                if self._release < _NUMBERS_SINCE.get(kind, (0, 0)) and ", ".join(text[::3]) == text:
                    values = np.array([ord(each) for each in text[::3]], np.uint8).view(kind).astype(np.float64)
                else:
                    values = np.array([float(each) for each in text.split(",") if text], np.float64)
                if "-" in shape:
                    raise ValueError("its size depends on the data")
                outputs[name] = values.reshape([int(size) for size in re.findall(r"\d+", shape)])
            except ValueError as error:
                raise BadUsage(
                    "trtexec %s does not export the output %s readably (%s). Use the Python bindings."
                    % (self.version, name, error)
                )
        return outputs

    def _check_nothing_made_up(self, output):
        # type: (str) -> None
        """trtexec invents what it lacks and goes on, and the result would then pass for a fault."""
        said = re.search(r"(Using random values for input |Dynamic dimensions required|Values missing for).*", output)
        if said:
            raise BadUsage("trtexec cannot be given this model's inputs (%s). Use the Python bindings." % said.group())
