"""A STAND-IN for trtexec, with ONNX Runtime behind it. It refuses Det. STAND_IN_RELEASE picks the release.

What it does in each release follows samples/common in that release's branch of github.com/NVIDIA/TensorRT. Each
function names its model there. Change it from that source only, and never to suit opblame.
"""

import os
import shutil
import sys

MAJOR, MINOR, PATCH = map(int, os.environ.get("STAND_IN_RELEASE", "8.2.1").split("."))
RELEASE = MAJOR, MINOR
OPTIONS = [
    "--onnx",
    "--saveEngine",
    "--loadEngine",
    "--minShapes",
    "--optShapes",
    "--maxShapes",
    "--shapes",
    "--fp16",
    "--int8",
]
OPTIONS += ["--exportOutput", "--iterations", "--duration", "--warmUp", "--loadInputs"]
# Each with the first release whose help has it, and the first whose help no longer does.
for option, since, until in (
    ("--explicitBatch", (7, 0), (8, 2)),
    ("--buildOnly", (7, 0), (8, 6)),
    ("--skipInference", (8, 6), (99, 0)),
    ("--workspace", (7, 0), (10, 0)),
    ("--memPoolSize", (8, 4), (99, 0)),
    ("--noTF32", (7, 1), (99, 0)),
    ("--timingCacheFile", (8, 0), (99, 0)),
):
    if since <= RELEASE < until:
        OPTIONS.append(option)

options = dict(word.partition("=")[::2] for word in sys.argv[1:])
if "--help" in options:
    number = MAJOR * (1000 if MAJOR < 10 else 10000) + MINOR * 100 + PATCH
    print("&&&& RUNNING TensorRT.trtexec", f"[TensorRT v{number}]" if MAJOR >= 8 else "", "# trtexec --help")
    print(*OPTIONS, "Input names can be wrapped with single quotes (ex: 'Input:0')")
    sys.exit()
assert set(options) <= set(OPTIONS), options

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


def name_and_value(text):
    """splitNameAndValue in sampleOptions.cpp"""
    if "'" in text and (RELEASE == (7, 0) or RELEASE >= (8, 4)):
        _, name, rest = text.split("'")
        return name, rest[1:]
    return text.split(":")[:2] if RELEASE == (7, 0) else text.rsplit(":", 1)


def pairs(option):
    """getShapesInference in sampleOptions.cpp strips quotes from names, and splitInsertKeyValue does not."""
    found = dict(name_and_value(part) for part in options.get(option, "").split(",") if part)
    return {name.strip("'"): value for name, value in found.items()} if option == "--shapes" else found


def fed(session):
    """setUpInference in sampleInference.cpp, and from 8.2 its validateTensorNames"""
    files, shapes = pairs("--loadInputs"), pairs("--shapes")
    for name in files.keys() - {each.name for each in session.get_inputs()} if RELEASE >= (8, 2) else ():
        print(f'[01/01/2026-00:00:00] [E] Cannot find input tensor with name "{name}" in the engine bindings!')
        sys.exit(1)
    for each in session.get_inputs():
        shape = [int(size) for size in shapes[each.name].split("x")] if each.name in shapes else each.shape
        dtype = each.type[len("tensor(") : -1].replace("float", "float32")
        if each.name in files:
            yield each.name, np.fromfile(files[each.name], dtype).reshape(shape)
            continue
        if RELEASE >= (8, 2):
            print("[01/01/2026-00:00:00] [I] Using random values for input", each.name)
        yield each.name, np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)


def printed(value):
    """dumpBuffer and the overloads of print in sampleUtils. A C++ stream takes an 8-bit integer for a character."""
    if (value.dtype == "int8" and RELEASE < (8, 5)) or (value.dtype == "uint8" and RELEASE < (10, 16)):
        return value.tobytes()
    return b"%g" % value if value.dtype.kind == "f" else b"%d" % int(value)


def entry(output, array):
    """exportJSONOutput in sampleReporting.cpp, and Binding::dump in sampleInference.cpp

    The source does not tell whether the context knows a data-dependent size after the run. Here it does not.
    """
    depends = "--shapes" not in options and not all(isinstance(size, int) for size in output.shape)
    stated = [size if isinstance(size, int) else -1 for size in output.shape] if depends else array.shape
    values = b", ".join(map(printed, array.flat))
    if depends:
        final = f"Final shape is {'x'.join(map(str, array.shape))} reported by the output allocator.\n"
        values = final.encode() + values if RELEASE >= (10, 4) else b""
    head = f'{{ "name" : "{output.name}"\n  , "dimensions" : "{"x".join(map(str, stated))}"\n  , "values" : [ '
    return head.encode() + values + b" ]\n  }\n"


session = onnxruntime.InferenceSession(options["--loadEngine"])
entries = map(entry, session.get_outputs(), session.run(None, dict(fed(session))))
with open(options["--exportOutput"], "wb") as file:
    file.write(b"[\n  " + b", ".join(entries) + b"]\n")
