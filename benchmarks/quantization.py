"""opblame beside NNCF's accuracy-aware quantisation: the same model, samples and loss, judged on other pictures.

usage: python benchmarks/quantization.py [resnet50] [yolov8n] [--again]

NNCF's result and time are kept between runs, unless --again is given.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

import losses
import numpy as np
import onnx
from support import deployed, trained
from support.environments import python_with

NNCF = ("3.11", "nncf==3.4.0", "onnx==1.24.0", "onnxruntime==1.32.0", "numpy==2.4.6")
GIVEN, UNSEEN = 16, 32


def resnet50():
    from skimage import data

    def resized(path):
        model = onnx.load(trained.resnet50())
        for axis in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            axis.dim_value = 160
        onnx.save(model, path)

    pictures = trained.crops([data.chelsea(), data.coffee(), data.astronaut(), data.rocket()], GIVEN + UNSEEN, 160)
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    samples = [{"image": (picture - mean) / deviation} for picture in pictures]
    return trained.cached("resnet50-160.onnx", resized), samples, "logits", 0.03


def yolov8n():
    return *deployed.yolov8n(GIVEN + UNSEEN), "detections", 0.07


def run(command, folder, status=0):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, (done.stdout + done.stderr)[-3000:]


def timed(work):
    """Seconds by the clock, and of CPU time in this process and those that it waited for."""

    def now():
        usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return np.array([time.perf_counter(), sum(each.ru_utime + each.ru_stime for each in usage)])

    before = now()
    work()
    return (now() - before).tolist()


def not_in_int8(path):
    """The convolutions and matrix products with an operand that does not come from 8 bits, and how many there are."""
    graph = onnx.load(path).graph
    makers = {name: node for node in graph.node for name in node.output}
    types = {each.name: each.data_type for each in graph.initializer}

    def has_8_bits(name):
        if (maker := makers.get(name)) is None:
            return False
        if maker.op_type == "DequantizeLinear":
            return types.get(maker.input[2]) in (onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
        moves = maker.op_type in ("Concat", "Flatten", "MaxPool", "Reshape", "Resize", "Split", "Transpose", "Identity")
        return moves and all(map(has_8_bits, maker.input if maker.op_type == "Concat" else maker.input[:1]))

    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    return sum(not all(map(has_8_bits, node.input[:2])) for node in products), len(products)


def run_in_float(path):
    """How many of them ONNX Runtime's CPU provider then runs with a float kernel."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = f"{path}.optimized", 3
    onnxruntime.InferenceSession(str(path), options)
    nodes = onnx.load(options.optimized_model_filepath, format="protobuf").graph.node
    return sum(node.op_type.removeprefix("Fused") in ("Conv", "Gemm", "MatMul") for node in nodes)


def compare(name, original, samples, loss, allow):
    import onnxruntime

    folder = trained.HOME / f"beside-nncf-{name}"
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    for index, feeds in enumerate(samples[:GIVEN]):
        np.savez(folder / "samples" / f"{index:02}.npz", **feeds)
    if "--again" in sys.argv or not (folder / "nncf.json").exists():
        command = [python_with(*NNCF), HERE / "with_nncf.py", original, "samples", loss, allow, "nncf.onnx"]
        (folder / "nncf.json").write_text(json.dumps(timed(lambda: run(command, folder))))
    options = {"per_channel": True, "reduce_range": True}
    command = [sys.executable, "-m", "opblame", "diagnose", "int8.onnx", "--original", original, "--inputs", "samples"]
    command += ["--target", "onnxruntime", "--metric", f"{HERE / 'losses.py'}:{loss}", "--allow", f"{allow:.1%}"]
    runs = {
        "NNCF": ("nncf.onnx", json.loads((folder / "nncf.json").read_text())),
        "quantize_static": (
            "int8.onnx",
            timed(lambda: trained.calibrated(original, folder / "int8.onnx", samples[:GIVEN], **options)),
        ),
        "then opblame": ("out/fixed.onnx", timed(lambda: run([*command, "--out", "out"], folder, 1))),
    }

    def outputs(path):
        session = onnxruntime.InferenceSession(str(path))
        return [{"y": session.run(None, feeds)[0]} for feeds in samples[GIVEN:]]

    true = outputs(original)
    for tool, (file, (wall, cpu)) in runs.items():
        unseen = np.mean(list(map(getattr(losses, loss), outputs(folder / file), true)))
        left, size = "{} of {}".format(*not_in_int8(folder / file)), (folder / file).stat().st_size
        left += f" | {run_in_float(folder / file)}"
        figures = f"{unseen:.1%} | {left} | {size / original.stat().st_size:.2f} | {wall:.0f} s | {cpu:.0f} s"
        print(f"| {name}, {allow:.0%} | {tool} | {figures} |", flush=True)


if __name__ == "__main__":
    print("| Model, allowed | Tool | Unseen loss | Products not in int8 | Run in float | Size | Time | CPU time |")
    print("|---|---|---|---|---|---|---|---|")
    for build in (resnet50, yolov8n):
        if build.__name__ in sys.argv or not set(sys.argv[1:]) - {"--again"}:
            compare(build.__name__, *build())
