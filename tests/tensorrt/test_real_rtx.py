"""Against the real TensorRT-RTX, which parses and builds with no GPU."""

import ast
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.networks import Network, noise
from support.node_cases import node_cases
from support.tensorrt_parser import real_parser, rtx, rules_broken

import opblame
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow


def last_line(script):
    done = subprocess.run([rtx().python, script], env=os.environ | rtx().env, capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


def test_a_refused_model_is_located_reproduced_and_rewritten_until_it_builds(tmp_path):
    network = Network(opset=19, x=noise(2, 4, 12, 12))
    features = network.add("Relu", network.add("Conv", "x", noise(6, 4, 3, 3, seed=1)))
    pooled = network.add("MaxPool", features, kernel_shape=[2, 2], dilations=[2, 2])
    network.add("Sigmoid", network.add("LpPool", network.add("Tanh", pooled), kernel_shape=[2, 2], p=3))
    path, out = network.save(tmp_path, shapes={"x": ["batch", 4, 12, 12]}), tmp_path / "out"
    report = opblame.diagnose(path, target=rtx(max_shapes="x:8x4x12x12"), inputs=network.feeds, out=out)

    assert report.verdict == "refused"
    assert [(each.nodes, each.cause) for each in report.findings] == [
        (("n2",), "unsupported"),
        (("n4",), "unsupported"),
    ]
    assert any("not been run on hardware" in note for note in report.notes)
    assert (report.fix.model, report.fix.verified) == ("fixed.onnx", False)
    feeds = {"x": noise(3, 4, 12, 12, seed=9)}
    before, after = (onnxruntime.InferenceSession(each).run(None, feeds)[0] for each in (path, out / "fixed.onnx"))
    np.testing.assert_allclose(after, before, rtol=1e-5)
    again = opblame.diagnose(out / "fixed.onnx", target=rtx(), inputs=feeds)
    assert (again.verdict, again.findings) == ("inconclusive", ())
    assert "built the model, and cannot run it here" in again.summary

    repro = out / report.findings[0].reproducer
    assert last_line(repro / "repro.py") == "REPRODUCED"
    model = onnx.load(repro / "model.onnx")
    model.graph.node[0].CopyFrom(onnx.helper.make_node("Relu", model.graph.node[0].input, model.graph.node[0].output))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, repro / "model.onnx")
    assert last_line(repro / "repro.py") == "NOT REPRODUCED"


def test_every_kind_of_setting_reaches_the_real_builder(tmp_path):
    network = Network(x=noise(2, 6), shape=np.array([3, 4]))
    network.add("Reshape", network.add("Relu", "x"), "shape")
    graph = OnnxGraph.from_proto(network.model(shapes={"x": ["batch", 6]}))
    settings = {"strict_nans": True, "tf32": False, "workspace": 64, "builder_optimization_level": 1}
    settings |= {"disabled_tactic_sources": "jit_convolutions", "min_shapes": "x:1x6", "strongly_typed": True}
    with connect(rtx(**settings), Clock()) as target:
        outcomes = [target.run(graph, network.feeds) for _ in range(2)]
        assert [(each.status, each.details["engine_reused"]) for each in outcomes] == [
            ("built", False),
            ("built", True),
        ]
        with pytest.raises(UsageError, match="computes in the model's own types"):
            target.changed({"fp16": True}).run(graph, network.feeds)


def test_a_cast_that_opblame_adds_is_not_blamed_on_the_model(tmp_path):
    network = Network(opset=21, x=noise(2, 4))
    network.add("QuantizeLinear", "x", np.float32(1), output_dtype=onnx.TensorProto.FLOAT8E4M3FN)
    with pytest.raises(UsageError, match="cannot pass float8"):
        opblame.diagnose(network.save(tmp_path), target=rtx())


DESCRIBE = """
import json, sys, tensorrt_rtx_bindings as trt
type("Allocator", (trt.IOutputAllocator,), {})()
print(json.dumps([getattr(getattr(trt, owner), name).__doc__ for owner, name in json.loads(sys.argv[1])]))
"""


def test_the_stand_in_for_release_10_has_the_real_signatures():
    tree, methods = ast.parse((Path(__file__).parent / "stand_in" / "tensorrt.py").read_text()), {}
    for owner in (each for each in tree.body if isinstance(each, ast.ClassDef)):
        newest = [each for part in owner.body for each in (part.body if isinstance(part, ast.If) else [part])]
        for method in (each for each in newest if isinstance(each, ast.FunctionDef) and each.name[0] != "_"):
            methods[owner.name, method.name] = [argument.arg for argument in method.args.args]
    described = subprocess.check_output([rtx().python, "-c", DESCRIBE, json.dumps(list(methods))])
    assert len(methods) > 25
    for ((_, name), ours), text in zip(methods.items(), json.loads(described), strict=True):
        overloads = [found.split(", ") for found in re.findall(rf"\b{name}\((self: .*)\) ->", text)]
        assert any(
            [part.split(":")[0] for part in parts[: len(ours)]] == ours and all("=" in p for p in parts[len(ours) :])
            for parts in overloads
        ), (name, overloads)


def test_the_rules_and_the_parser_agree_on_a_sample_of_the_node_tests():
    """benchmarks/tensorrt_rules.py does them all."""
    cases = [case for case in node_cases() if "_expanded" not in case.name][::5]
    found = {}
    with real_parser() as complaint:
        for case in cases:
            blocked = bool(rules_broken(case.model, case.feeds))
            found[case.name] = bool(complaint(case.model, case.feeds, build=blocked)), blocked
    assert [name for name, (refused, blocked) in found.items() if blocked and not refused] == []
    assert sum(refused and not blocked for refused, blocked in found.values()) <= len(found) // 100
