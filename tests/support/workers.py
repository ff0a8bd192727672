"""Small graphs for driving a worker directly, and a stand-in runtime that fails on request."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opblame import runtimes
from opblame.formats.onnx.packing import outline
from opblame.model.package import Blob, Package


@dataclass
class Packaged:
    """As much of a Graph as a Runner uses."""

    contents: Package

    @property
    def outputs(self):
        return self.contents.outputs

    def package(self):
        return self.contents


def onnx_graph(nodes, inputs, outputs, constants=None, opset=13):
    """`inputs` maps names to example arrays. `outputs` holds names of float tensors, or ValueInfoProtos."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ],
        [helper.make_tensor_value_info(o, TensorProto.FLOAT, None) if isinstance(o, str) else o for o in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", opset)])
    files = {"model.onnx": [Blob(model.SerializeToString())]}
    names = [output.name for output in graph.output]
    return Packaged(Package("onnx", files, "model.onnx", names, arguments=outline(graph, nodes)))


def onnx_example():
    """A graph, its feeds and its exact outputs."""
    x, w = np.arange(-3, 3, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(3, 4)
    nodes = [helper.make_node("MatMul", ["/in:0", "w"], ["product"]), helper.make_node("Relu", ["product"], ["/é:0"])]
    graph = onnx_graph(nodes, {"/in:0": x}, ["/é:0", "product"], {"w": w})
    return graph, {"/in:0": x}, {"/é:0": np.maximum(x @ w, 0), "product": x @ w}


def echo(*names, files=None):
    """For the stand-in runtime: a graph whose outputs are its feeds."""
    return Packaged(Package("onnx", files or {"model": [b""]}, "model", list(names)))


def plant_runtime(monkeypatch):
    """Makes each folder in `runtimes/` a runtime for this test."""
    monkeypatch.setattr(runtimes, "__path__", [*runtimes.__path__, str(Path(__file__).parent / "runtimes")])


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()
