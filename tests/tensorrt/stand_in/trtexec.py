"""A STAND-IN for trtexec 8.2: its options and the form of its output, with ONNX Runtime behind them. It refuses Det."""

import os
import shutil
import sys

HELP = """&&&& RUNNING TensorRT.trtexec [TensorRT v8201] # trtexec --help
--onnx --saveEngine --loadEngine --buildOnly --minShapes --optShapes --maxShapes --shapes --fp16 --int8 --noTF32
--workspace --timingCacheFile --exportOutput --iterations --duration --warmUp
--loadInputs Input names can be wrapped with single quotes
"""
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
if "--help" in options:
    print(HELP)
    sys.exit()
assert set(options) <= set(HELP.split()), options

if "--onnx" in options:
    with open(options["--onnx"], "rb") as file:
        if b"\x22\x03Det" in file.read():
            print('[01/01/2026-00:00:00] [E] [TRT] ModelImporter.cpp:773: While parsing node number 0 [Det -> "y"]:')
            print('[8] Assertion failed: creator && "Plugin not found"')
            sys.exit(1)
    shutil.copy(options["--onnx"], options["--saveEngine"])
    sys.exit()

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402


def pairs(option):
    return dict(part[1:].split("':") for part in options.get(option, "").split(",") if part)


session, feeds = onnxruntime.InferenceSession(options["--loadEngine"]), {}
for each in session.get_inputs():
    given = pairs("--shapes").get(each.name)
    shape = [int(size) for size in given.split("x")] if given else each.shape
    feeds[each.name] = np.fromfile(pairs("--loadInputs")[each.name], "f4").reshape(shape)
entries = [
    f'{{ "name" : "{each.name}"\n  , "dimensions" : "{"x".join(map(str, array.shape))}"\n'
    f'  , "values" : [ {", ".join(f"{value:g}" for value in array.flat)} ]\n  }}\n'
    for each, array in zip(session.get_outputs(), session.run(None, feeds), strict=True)
]
with open(options["--exportOutput"], "w") as file:
    file.write(f"[\n  {', '.join(entries)}]\n")
