"""Lines are captured from the runtime that a case names, or written here in the form that the tool prints."""

import io
import json
import random
import re
import string
import sys

import numpy as np
import pytest
from support.networks import Network, noise

from opblame.cli.main import main
from opblame.knowledge.explain import explain
from opblame.knowledge.logs import FAILURES, patterns, read_log

LAUNCH = """\
========= Program hit cudaErrorLaunchOutOfResources (error 701) due to "too many resources requested for launch" on a call.
=========     Saved host backtrace up to driver entry point at error
=========         Host Frame: [0x77aa] in libcuda.so.1
=========         Host Frame: shuffle(float const*, int) [0x1f00] in libops.so
"""  # noqa: E501
TX2 = "I gpu_device.cc:1] physical GPU (device: 0, name: NVIDIA Tegra X2, pci bus id: 0, compute capability: 6.2)\n"
LINES = {
    "cuda-launch-resources": "RuntimeError: CUDA error: too many resources requested for launch",
    "cuda-invalid-access": "========= Invalid __global__ write of size 4 bytes",
    "cuda-uninitialized-read": "========= Uninitialized __global__ memory read of size 4 bytes",
    "cuda-race": "========= Error: Race reported between Write access at k+0x70",
    "cuda-illegal-address": "RuntimeError: CUDA error: an illegal memory access was encountered",
    "cuda-assert": "RuntimeError: CUDA error: device-side assert triggered",
    "cuda-timeout": "E failed to sync: CUDA_ERROR_LAUNCH_TIMEOUT",
    "cuda-configuration": "RuntimeError: CUDA error: invalid configuration argument",
    "cuda-no-kernel-image": "CUDA error: no kernel image is available for execution on the device",
    "tensorflow-no-gpu": "E tensorflow/cuda_driver.cc:1] failed call to cuInit: CUDA_ERROR_NO_DEVICE",
    "cuda-no-device": "CUDA failure 35: CUDA driver version is insufficient for CUDA runtime version",
    "tensorflow-memory-pressure": "E tensorflow/a.cc:1] failed to allocate 3G from device: CUDA_ERROR_OUT_OF_MEMORY",
    "out-of-memory": "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 140737488355328",
    "cudnn-start": "E tensorflow/cuda_dnn.cc:1] Could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR",
    "uff-scale-mode": "ERROR: UffParser: Parser error: head/add: Invalid scale mode, nbWeights: 96",
    "uff-unary": "ERROR: UFFParser: Parser error: norm/Rsqrt: Unary not supported for other non-constant node",
    "uff-unsupported-op": "ERROR: UffParser: Validator error: stem/add: Unsupported operation _AddV2",
    "uff-custom-op": "Warning: No conversion function registered for layer: Cast yet.",
    "tensorrt-tries-plugin": "[I] [TRT] No importer registered for op: Det. Attempting to import as plugin.",
    "tensorrt-unsupported-op": "[E] [TRT] 3: getPluginCreator could not find plugin: Det version: 1",
    "tensorrt-no-plugin": '[8] Assertion failed: creator && "Plugin not found, are the plugin name and so on correct?"',
    "tensorrt-engine-version": "[E] Serialization Error in verifyHeader: 0 (Version tag does not match)",
    "tensorrt-no-tactic": "[E] Error Code 10: Internal Error (Could not find any implementation for node up + relu.)",
    "tensorrt-no-profile": "[E] Network has dynamic or shape inputs, but no optimization profile has been defined.",
    "tensorrt-parser-assertion": "[8] Assertion failed: inputs.at(1).is_weights()",
    "tensorrt-clamped": "[W] [TRT] One or more weights outside the range of INT32 was clamped",
    "tensorrt-int64": "[W] [TRT] Your ONNX model has been generated with INT64 weights",
    "tensorrt-fp16-overflow": "[W] - 2 weights: Detected finite FP32 values which would overflow in FP16",
    "tensorrt-fp16-subnormal": "[W] - 9 weights are affected by this issue: Detected subnormal FP16 values.",
    "tensorrt-no-calibration": "[W] [TRT] Calibrator is not being used.",
    "tensorrt-small-workspace": "[I] Some tactics do not have sufficient workspace memory to run.",
    "onnxruntime-ir-version": "FAIL : Unsupported model IR version: 99, max supported IR version: 14",
    "onnxruntime-opset": "Opset 99 is under development and support for this is limited.",
    "onnxruntime-no-kernel": "NOT_IMPLEMENTED : Could not find an implementation for Acos(7) node with name 'n0'",
    "onnxruntime-unknown-op": "FAIL : Fatal error: my:Foo(-1) is not a registered function/op",
    "onnxruntime-invalid-node": "FAIL : Node (n0) Op (Det) [ShapeInferenceError] The inner-most 2 dimensions must",
    "onnxruntime-not-onnx": "INVALID_PROTOBUF : Failed to load model because protobuf parsing failed.",
    "onnxruntime-no-provider": "UserWarning: Specified provider 'CUDAExecutionProvider' is not in available provider",
    "onnxruntime-dilated-same": "Dilation not supported for AutoPadType::SAME_UPPER or AutoPadType::SAME_LOWER.",
    "input-type": "RuntimeError: expected scalar type Double but found Float",
    "input-shape": "ValueError: Cannot feed value of shape (1,) for Tensor 'x:0', which has shape '(1, 4, 4, 4)'",
    "input-name": "InvalidArgumentError: You must feed a value for placeholder tensor 'x' with dtype float",
    "tensorflow-unknown-op": "NotFoundError: Op type not registered 'FusedBatchNormV3' in binary running on board.",
    "tensorflow-unknown-attribute": "ValueError: NodeDef mentions attr 'explicit_paddings' not in Op<name=Conv2D;",
    "tensorflow-nchw": "UnimplementedError: Generic conv implementation only supports NHWC tensor format for now.",
    "tensorflow-device": "InvalidArgumentError: Cannot assign a device for operation add_2: Operation was explicitly",
    "tensorflow-no-kernel": "InvalidArgumentError: No OpKernel was registered to support Op 'Sqrt' with these attrs.",
    "tensorflow-start-up": "I0000 00:00:17.85 309 port.cc:153] oneDNN custom operations are on. You may see errors",
    "torch-no-cuda": "AssertionError: Torch not compiled with CUDA enabled",
    "torch-no-kernel": "NotImplementedError: \"abs_cpu\" not implemented for 'Bool'",
    "torch-weights": "RuntimeError: Error(s) in loading state_dict for Linear:",
    "torch-view": "RuntimeError: view size is not compatible with input tensor's size and stride",
    "torch-mixed-inputs": "RuntimeError: Input type (double) and bias type (float) should be the same",
    "illegal-instruction": "Illegal instruction (core dumped)",
    "native-crash": "run.sh: line 3:  4711 Segmentation fault      (core dumped) ./app",
    "killed": "Killed",
}


def told(report):
    return " ".join(text for f in report.findings for text in (f.summary, *f.evidence, *f.advice))


@pytest.mark.parametrize("pattern", [pattern for _, pattern in patterns()], ids=lambda pattern: pattern.id)
def test_every_pattern_explains_its_line(pattern):
    reading = read_log(f"starting\n{LINES[pattern.id]}\n")
    assert [event.pattern.id for event in reading.events] == [pattern.id]
    assert not reading.unrecognised
    assert pattern.source and (pattern.advice or pattern.kind == "harmless")
    assert (explain(LINES[pattern.id], "log").verdict != "agrees") == (pattern.kind in FAILURES)


def test_repeats_are_folded_and_the_caller_is_named():
    (finding,) = explain(LAUNCH * 7 + "========= ERROR SUMMARY: 7 errors\n", "log").findings
    assert [(line["first"], line["count"]) for line in finding.details["lines"]] == [(1, 7)]
    assert finding.evidence[-1] == "Called from: shuffle in libops.so."
    assert "not a lack of memory" in finding.evidence[0]


@pytest.mark.parametrize(
    ("machine", "limit", "known"),
    [
        (TX2, "Jetson TX2 (compute capability 6.2) is 32,768 registers a block, which is 32 a thread", True),
        (TX2 + "opened /usr/local/cuda-10.0/lib64/libcudart.so.10.0\n", "32,768", False),
        ("name: Xavier major: 7 minor: 2 memoryClockRate\n", "Jetson Xavier (compute capability 7.2) is 65,536", False),
        (
            "[I] Selected Device: NVIDIA H100\n[I] Compute Capability: 9.0\n",
            "H100 (compute capability 9.0) is 65,",
            False,
        ),
        ("in /usr/lib/aarch64-linux-gnu/tegra/libcuda.so.1, /opt/libcudart.so.9.0\n", "does not say which", True),
        ("in /usr/local/cuda-9.0/lib64/libcudart.so.9.0\n", "not identified", False),
    ],
)
def test_the_limit_is_that_of_this_gpu(machine, limit, known):
    report = explain(LAUNCH + machine, "log")
    assert limit in told(report)
    assert bool(report.findings[0].details["known_issues"]) == known


def test_nodes_are_named():
    log = "\n".join(LINES["uff-scale-mode"].replace("head", name) for name in "ab")
    (finding,) = explain(log, "log").findings
    assert finding.nodes == ("a/add", "b/add")
    assert "cannot broadcast a constant of 96 values" in finding.summary


def test_a_vague_line_gives_way_to_an_exact_one():
    log = "\n".join(LINES[name] for name in ("tensorrt-unsupported-op", "tensorrt-no-plugin"))
    assert [f.summary for f in explain(log + "\n[E] Parsing model failed", "log").findings] == [
        "TensorRT has no Det, and no plugin of that name is loaded."
    ]


def test_what_is_not_recognised_is_said():
    report = explain("ok\n[E] flux 1 is low\n[E] flux 2 is low\n" + LINES["torch-view"], "log")
    assert report.summary == "1 failure explained and 1 error message not recognised in 4 lines."
    assert report.findings[-1].details["lines"] == [{"first": 2, "count": 2, "text": "[E] flux 1 is low"}]
    assert explain("========= ERROR SUMMARY: 0 errors\n" * 9 + "= ERROR SUMMARY: 3 errors", "log").findings
    assert explain("a shopping list", "log").summary == "No sign of a failure in 1 line. None was recognised."


def test_healthy_lines_are_no_failure():
    healthy = [
        TX2,
        "========= ERROR SUMMARY: 0 errors",
        "epoch 3: mean squared error: 0.02, top-1 error 0.3",
        "0 failed, 12 passed",
        "status CUDNN_STATUS_SUCCESS",
        "&&&& PASSED TensorRT.trtexec # trtexec --onnx=error.onnx",
        "registered handlers for SIGSEGV and SIGABRT",
        "[W] Failed to parse the optional label file, going on",
    ]
    report = explain("\n".join(healthy), "log")
    assert (report.verdict, report.findings) == ("agrees", ())
    assert report.environments["target"]["board"] == "Jetson TX2"


@pytest.mark.parametrize(
    ("network", "feeds", "pattern"),
    [
        (Network(99, x=noise(2)), {}, "onnxruntime-opset"),
        (Network(x=noise(2)), {"x": np.ones(2)}, "input-type"),
        (Network(x=noise(2)), {"x": noise(3)}, "input-shape"),
        (Network(x=noise(2)), {"z": noise(2)}, "input-name"),
        (Network(x=noise(2, dtype=np.int16)), {}, "onnxruntime-invalid-node"),
    ],
)
def test_what_the_installed_runtime_really_says(network, feeds, pattern, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    network.add("Erf", "x")
    with pytest.raises(Exception) as raised:
        onnxruntime.InferenceSession(network.model().SerializeToString()).run(None, feeds)
    assert [event.pattern.id for event in read_log(str(raised.value)).events] == [pattern]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace(' "', " \u201c").replace('" ', "\u201d ").replace(" ", "\u00a0").encode("cp1252"),
        lambda text: "".join(f"> \x1b[31m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
        lambda text: text.replace('"', "&quot;").replace("'", "&#39;").encode(),
        lambda text: "".join(json.dumps({"log": line + "\n"}) + "\n" for line in text.splitlines()).encode(),
    ],
)
def test_the_command_reads_logs_as_people_save_them(saved, tmp_path, capsys):
    (tmp_path / "log").write_bytes(saved(LAUNCH + TX2 + LINES["torch-no-kernel"]))
    assert main(["explain", str(tmp_path / "log"), "--out", str(tmp_path / "out")]) == 1
    stored = json.loads((tmp_path / "out/report.json").read_text())
    assert [f["details"]["pattern"] for f in stored["findings"]] == ["cuda-launch-resources", "torch-no-kernel"]
    assert "Jetson TX2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("data", "status", "says"),
    [(TX2.encode(), 0, "NO FAILURE"), (b"", 2, "is empty"), (random.Random(0).randbytes(999), 2, "is not text")],
    ids=["healthy", "empty", "binary"],
)
def test_standard_input(data, status, says, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert main(["explain"]) == status
    assert says in "".join(capsys.readouterr())


def test_mangled_logs_are_read_and_a_whole_line_among_them_is_found():
    generator, lines = random.Random(7), [*LINES.values(), *LAUNCH.splitlines(), TX2.strip()]
    for _ in range(150):
        mangled = []
        for line in generator.sample(lines, 6):
            cut = generator.randrange(len(line))
            junk = "".join(generator.choices(string.punctuation + "09 \0\u202e\u00b2", k=generator.randrange(9)))
            mangled.append(generator.choice([line[:cut] + junk, line[:cut] + junk + line[cut:], (junk + line) * 40]))
        mangled.insert(generator.randrange(7), LINES["uff-unary"])
        report = explain("\n".join(mangled), "log")
        assert any("norm/Rsqrt" in finding.nodes for finding in report.findings)
        assert not any(re.search(r"\{register_limit\}", text) for f in report.findings for text in f.evidence)
