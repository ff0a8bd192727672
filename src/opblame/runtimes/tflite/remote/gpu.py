"""How LiteRT loads a model for its GPU, which only `CompiledModel` reaches."""

from __future__ import absolute_import, division

import base64
import contextlib
import importlib
import os
import re
import struct
import tempfile

import numpy as np

from ....worker.adapter import Built, Session, Unavailable, executed, placed, refusals
from ....worker.hints import Any  # noqa: F401

FULL_PRECISION = "enforce_f32"
GPU_OPTIONS = (FULL_PRECISION, "infinite_float_capping", "constant_tensor_sharing", "allow_src_quantized_fc_conv_ops")
_BUFFER_TYPES = ("float32", "float16", "int64", "int32", "int8", "uint8", "bool")
_HOST_MEMORY = 1
# A model of one RELU.
_RELU = (
    "GAAAAFRGTDMAAA4AFAAQAAwACAAAAAQADgAAABAAAAAcAAAA/AAAAAMAAAABAAAACAAAAAQABAAEAAAAAQAAABQAAAAAAA4AGAAUABAADAAIAAQA"
    "DgAAABQAAAAcAAAASAAAAEwAAABQAAAABAAAAG1haW4AAAAAAQAAABAAAAAAAAoADAAAAAgABAAKAAAACAAAAAwAAAABAAAAAQAAAAEAAAAAAAAA"
    "AQAAAAEAAAABAAAAAAAAAAIAAAA8AAAABAAAANj///8IAAAADAAAAAEAAAB5AAAABAAAAAEAAAACAAAAAgAAAAEAAAAMAAwACAAAAAAABAAMAAAA"
    "CAAAAAwAAAABAAAAeAAAAAQAAAABAAAAAgAAAAIAAAABAAAAAQAAABAAAAAMAAwACwAAAAAABAAMAAAAEwAAAAAAABMAAAAAAAAAAAAAAAAAAAAA"
)


def gpu_lines(settings, accelerators="HardwareAccelerator.GPU | HardwareAccelerator.CPU"):
    # type: (dict[str, Any], str) -> Any
    keywords = ", ".join("%s=%r" % each for each in settings.items())
    yield "options = Options(%s, gpu_options=GpuOptions(%s))" % (accelerators, keywords)
    yield "compiled = CompiledModel.from_file(model, options=options)"


class GpuLoading(object):
    loads_for_shapes = True

    def __init__(self, device):
        # type: (str) -> None
        self.version = importlib.import_module("ai_edge_litert").__version__
        try:
            self.module = importlib.import_module("ai_edge_litert.compiled_model")  # type: Any
            self.options = [key for key in GPU_OPTIONS if hasattr(self.module.GpuOptions(), key)]
        except (ImportError, AttributeError):
            raise Unavailable("LiteRT %s has no options for a GPU. Name a later release." % self.version)
        try:
            with _as_file(base64.b64decode(_RELU)) as path:
                self._compiled(path, {}, "HardwareAccelerator.GPU")
        except RuntimeError:
            raise Unavailable("LiteRT could not run on a GPU here. Install its driver: on Linux, the one for Vulkan.")

    def takes(self, key, value):
        # type: (str, Any) -> bool
        return key in self.options

    def _compiled(self, path, settings, *accelerators):
        # type: (str, dict[str, Any], *str) -> Any
        return executed(gpu_lines(settings, *accelerators), **dict(vars(self.module), model=path))["compiled"]

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Session
        # Only this refusal tells of a fallback: `is_fully_accelerated` counts XNNPACK as an accelerator.
        with refusals():
            try:
                compiled = self._compiled(model.path, settings, "HardwareAccelerator.GPU")
            except RuntimeError as error:
                if "not accelerated" not in str(error):
                    raise
                compiled = None
        details = placed("gpu", [], False)
        if compiled is None:
            with refusals():
                compiled, count = self._shared(model.path, settings)
            details = self._fallback(model, settings, count)
        session = Compiled(
            compiled, lambda: self._compiled(model.path, settings), model, options.get("keep_variables", False)
        )
        session.details = details
        session.precision = {} if settings.get(FULL_PRECISION) else {"all": "float16", "accumulation": "float16"}
        return session

    def _shared(self, path, settings):
        # type: (str, dict[str, Any]) -> tuple[Any, int]
        """The model on both the GPU and the CPU, and how many ops the log gives the GPU: 0 if it does not say."""
        with tempfile.TemporaryFile() as log:
            stderr = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                compiled = self._compiled(path, settings)
            finally:
                os.dup2(stderr, 2)
                os.close(stderr)
                log.seek(0)
                text = log.read()
                os.write(2, text)
        counts = re.findall(b"(No|[0-9]+) operations will run on the GPU", text)
        return compiled, int(counts[0]) if counts and counts[0] != b"No" else 0

    def _fallback(self, model, settings, count):
        # type: (Any, dict[str, Any], int) -> dict[str, Any]
        """LiteRT counts the GPU's ops and names none. They are named only if just as many are seen to be there."""
        if count == 0:
            return placed("gpu", [], True)
        try:
            on_gpu, on_cpu = self._seen(model, settings, count)
        except RuntimeError:
            on_gpu, on_cpu = [], []
        if len(on_gpu) == count:
            return placed("gpu", on_cpu, False)
        return {"notes": ["LiteRT ran %d of the ops on the GPU and the rest on the CPU, without saying which." % count]}

    def _seen(self, model, settings, count):
        # type: (Any, dict[str, Any], int) -> tuple[list[str], list[str]]
        """The ops on the GPU, and the rest. A tensor that an op on the CPU reads or writes is in the host's memory.

        So in a copy with every tensor as an output, one in the GPU's memory places its maker and its readers.
        """
        data, root = _flatbuffer(model.path)
        main, inputs = root.Subgraphs(0), [index for _, index, _ in model.arguments["inputs"]]
        ops = [main.Operators(index) for index in range(main.OperatorsLength())]
        ops = [(_listed(op, "Inputs"), _listed(op, "Outputs")) for op in ops]
        ops = [op for op in ops if set(op[1]).isdisjoint(model.arguments["unpacked"])]
        computed = []  # type: list[int]
        for reads, writes in ops:
            if set(reads).intersection(inputs + computed):
                computed += writes
        with _as_file(_with_outputs(data, root, computed)) as path:
            copy, copy_count = self._shared(path, settings)
        if copy_count != count:
            return [], []
        needs = [copy.get_input_buffer_requirements(place) for place in range(len(inputs))]
        needs += [copy.get_output_buffer_requirements(place) for place in range(len(computed))]
        there = {index for index, need in zip(inputs + computed, needs) if _HOST_MEMORY not in need["supported_types"]}
        on_gpu, on_cpu = [], []  # type: tuple[list[str], list[str]]
        for reads, writes in ops:
            names = [(main.Tensors(index).Name() or b"").decode("utf-8", "replace") for index in writes[:1]]
            (on_gpu if there.intersection(reads + writes) else on_cpu).extend(names)
        return on_gpu, on_cpu


@contextlib.contextmanager
def _as_file(data):
    # type: (Any) -> Any
    handle, path = tempfile.mkstemp(".tflite")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        yield path
    finally:
        os.remove(path)


def _flatbuffer(path):
    # type: (str) -> tuple[bytes, Any]
    with open(path, "rb") as file:
        data = file.read()
    return data, importlib.import_module("ai_edge_litert.schema_py_generated").Model.GetRootAs(data)


def _listed(table, field):
    # type: (Any, str) -> list[Any]
    return [getattr(table, field)(index) for index in range(getattr(table, field + "Length")())]


def _with_outputs(data, root, outputs):
    # type: (bytes, Any, list[int]) -> bytearray
    """The file with no signature, and with these outputs in a vector at its end."""
    outputs_field, signatures_field = 8, 18
    changed, main = bytearray(data) + bytearray(-len(data) % 4), root.Subgraphs(0)._tab
    place = main.Pos + main.Offset(outputs_field)
    struct.pack_into("<I", changed, place, len(changed) - place)
    if root.SignatureDefsLength():
        struct.pack_into("<I", changed, root._tab.Vector(root._tab.Offset(signatures_field)) - 4, 0)
    return changed + struct.pack("<I%di" % len(outputs), len(outputs), *outputs)


def _signature(compiled, path):
    # type: (Any, str) -> tuple[int, list[int], list[int]]
    """The first subgraph's signature: its number, and the indices of its inputs and outputs in its own order."""
    root = _flatbuffer(path)[1]
    if not root.SignatureDefsLength():
        return 0, _listed(root.Subgraphs(0), "Inputs"), _listed(root.Subgraphs(0), "Outputs")
    for signature in _listed(root, "SignatureDefs"):
        if signature.SubgraphIndex() == 0:
            number = compiled.get_signature_index(signature.SignatureKey().decode("utf-8"))
            order, sides = compiled.get_signature_by_index(number), []
            for side in ("Inputs", "Outputs"):
                indices = {each.Name().decode("utf-8"): each.TensorIndex() for each in _listed(signature, side)}
                sides.append([indices[name] for name in order[side.lower()]])
            return number, sides[0], sides[1]
    raise Built("LiteRT's CompiledModel runs only signatures, and the first subgraph has none.")


class Compiled(Session):
    def __init__(self, compiled, compile_again, model, keeps_variables):
        # type: (Any, Any, Any, bool) -> None
        self.resets = model.arguments["stateful"] and not keeps_variables
        self.compile_again, self.arguments, self.is_fresh = compile_again, model.arguments, True
        self.signature, inputs, self.outputs = _signature(compiled, model.path)
        declared = {index: (name, shape) for name, index, shape in model.arguments["inputs"]}
        self.inputs = [declared[index] for index in inputs]
        self._prepare(compiled, model.feeds)

    def _prepare(self, compiled, feeds):
        # type: (Any, dict[str, Any]) -> None
        self.compiled = compiled
        with refusals():
            for place, (name, shape) in enumerate(self.inputs):
                if list(feeds[name].shape) != list(shape):
                    compiled.resize_input_tensor(place, feeds[name].shape, self.signature, strict=False)
            self.sources = compiled.create_input_buffers(self.signature)
            self.results = compiled.create_output_buffers(self.signature)
        for buffer in self.sources + self.results:
            if buffer.get_tensor_details()["dtype"] not in _BUFFER_TYPES:
                raise Built("LiteRT's buffers for Python hold only %s." % ", ".join(_BUFFER_TYPES))

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        with refusals():
            if self.resets and not self.is_fresh:
                self._prepare(self.compile_again(), feeds)
            self.is_fresh = False
            for buffer, (name, _) in zip(self.sources, self.inputs):
                buffer.write(feeds[name])
            self.compiled.run_by_index(self.signature, self.sources, self.results)
            return [_read(self.results[self.outputs.index(index)]) for index in self.arguments["outputs"]]


def _read(buffer):
    # type: (Any) -> Any
    details = buffer.get_tensor_details()
    return buffer.read(int(np.prod(details["shape"])), details["dtype"]).reshape(details["shape"])
