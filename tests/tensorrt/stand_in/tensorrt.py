"""A STAND-IN for TensorRT's bindings, which computes with ONNX Runtime. It shows that opblame's calls fit together,
and nothing about TensorRT. Its signatures for release 10 are held to the real ones by test_real_rtx.py.

STAND_IN_RELEASE picks the API. Planted faults: Neg never writes its output, and int8 rounds outputs to halves.
"""

import ctypes
import os
from enum import Enum, IntEnum
from types import SimpleNamespace

import cuda_stand_in
import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

__version__ = os.environ.get("STAND_IN_RELEASE", "10.3.0")
_MAJOR = int(__version__.split(".")[0])

BuilderFlag = IntEnum("BuilderFlag", "FP16 INT8 GPU_FALLBACK TF32", start=0)
NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", "EXPLICIT_BATCH", start=0)
DataType = Enum("DataType", {"FLOAT": "f4", "HALF": "f2", "INT32": "i4", "INT64": "i8", "BOOL": "?"})
DeviceType = Enum("DeviceType", "GPU DLA")
TensorFormat = Enum("TensorFormat", "LINEAR")
TensorIOMode = Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = Enum("TensorLocation", "DEVICE HOST")


class ILogger:
    ERROR, WARNING = 1, 2

    def __init__(self, severity=None):
        pass


Logger = ILogger
IOutputAllocator = IInt8EntropyCalibrator2 = object


def init_libnvinfer_plugins(logger, namespace):
    return True


def _tensors(model):
    """Inputs, then outputs."""
    shapes = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for info in (*model.graph.input, *model.graph.output):
        code = {1: "f4", 10: "f2", 6: "i4", 7: "i8" if _MAJOR >= 10 else "i4", 9: "?"}[info.type.tensor_type.elem_type]
        shape = tuple(size.dim_value or -1 for size in info.type.tensor_type.shape.dim)
        fed = info in model.graph.input
        yield SimpleNamespace(
            name=info.name, shape=shape, dtype=DataType(code), fed=fed, is_shape_tensor=fed and info.name in shapes
        )


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network.model = onnx.load(model)
        inputs = [tensor for tensor in _tensors(self._network.model) if tensor.fed]
        self._network.num_inputs, self._network.get_input = len(inputs), inputs.__getitem__
        return True


class IOptimizationProfile:
    def __init__(self):
        self._ranges = {}

    def set_shape(self, input, min, opt, max):
        self._ranges[input] = (min, opt, max)

    def set_shape_input(self, input, min, opt, max):
        self._ranges[input] = (min, opt, max)


class IBuilderConfig:
    def __init__(self):
        self._flags, self._ranges, self._timings = set(), {}, b""

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def add_optimization_profile(self, profile):
        self._ranges = profile._ranges

    if _MAJOR >= 8:

        def create_timing_cache(self, serialized_timing_cache):
            return serialized_timing_cache

        def set_timing_cache(self, cache, ignore_mismatch):
            self._timings = cache
            return True

        def get_timing_cache(self):
            return SimpleNamespace(serialize=lambda: self._timings + b"one build\n")


def _plan(network, config):
    model = network.model
    open_ended = {t.name for t in _tensors(model) if t.fed and (-1 in t.shape or t.is_shape_tensor)}
    assert open_ended == set(config._ranges), "the profile must cover just the dynamic inputs"
    if BuilderFlag.INT8 in config._flags:
        model.doc_string = config.int8_calibrator.read_calibration_cache().decode()
    return b"ftrt" + model.SerializeToString()


class Builder:
    num_DLA_cores = 0

    def __init__(self, logger):
        pass

    def create_network(self, flags):
        assert flags == 1
        return SimpleNamespace()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    if _MAJOR >= 8:

        def build_serialized_network(self, network, config):
            return _plan(network, config)
    else:

        def build_engine(self, network, config):
            assert config.max_workspace_size
            return SimpleNamespace(serialize=lambda: _plan(network, config))


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        return ICudaEngine(onnx.load_from_string(serialized_engine[4:])) if serialized_engine[:4] == b"ftrt" else None


class ICudaEngine:
    def __init__(self, model):
        self._model, self._list = model, list(_tensors(model))
        self._named = {tensor.name: tensor for tensor in self._list}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def create_execution_context(self):
        return IExecutionContext(self)

    if _MAJOR >= 10:
        num_io_tensors = property(lambda self: len(self._list))

        def get_tensor_name(self, index):
            return self._list[index].name

        def get_tensor_mode(self, name):
            return TensorIOMode.INPUT if self._named[name].fed else TensorIOMode.OUTPUT

        def get_tensor_dtype(self, name):
            return self._named[name].dtype

        def get_tensor_format(self, name):
            return TensorFormat.LINEAR

        def get_tensor_location(self, name):
            return TensorLocation.HOST if self._named[name].is_shape_tensor else TensorLocation.DEVICE
    else:
        has_implicit_batch_dimension, num_optimization_profiles = False, 1
        num_bindings = property(lambda self: len(self._list))

        def get_binding_name(self, index):
            return self._list[index].name

        def binding_is_input(self, index):
            return self._list[index].fed

        def get_binding_dtype(self, index):
            return self._list[index].dtype

        def get_binding_format(self, index):
            return TensorFormat.LINEAR

        def get_binding_shape(self, index):
            return self._list[index].shape

        def is_shape_binding(self, binding):
            return self._list[binding].is_shape_tensor

        def is_execution_binding(self, binding):
            return not self._list[binding].is_shape_tensor


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses, self._allocators, self._values = engine, {}, {}, {}
        self._shapes = {tensor.name: tensor.shape for tensor in engine._list}
        self._makers = {node.output[0]: node.op_type for node in engine._model.graph.node}
        self._shapes |= {name: (-1, -1) for name, op in self._makers.items() if op == "NonZero"}

    engine = property(lambda self: self._engine)

    def _read(self, name, values):
        tensor = self._engine._named[name]
        array = np.zeros(self._shapes[name], tensor.dtype.value)
        if name in self._values:
            return np.array(self._values[name], array.dtype)
        if values or tensor.is_shape_tensor:
            assert (self._addresses[name] in cuda_stand_in.blocks) != tensor.is_shape_tensor
            ctypes.memmove(array.ctypes.data, self._addresses[name], array.nbytes)
        return array

    def _compute(self, values):
        session = self._engine._session
        arrays = {each.name: self._read(each.name, values) for each in session.get_inputs()}
        feeds = {name: x.astype("i8") if x.dtype == "i4" and _MAJOR < 10 else x for name, x in arrays.items()}
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, feeds), strict=True))

    def _shape(self, name):
        if self._makers.get(name) == "NonZero":
            return self._shapes[name]
        return self._shapes[name] if self._engine._named[name].fed else self._compute(False)[name].shape

    def _execute(self):
        for name, result in self._compute(True).items():
            array = np.array(result, self._engine._named[name].dtype.value, order="C")
            array = np.round(array * 2) / 2 if self._engine._model.doc_string else array
            if allocator := self._allocators.get(name):
                self._addresses[name] = allocator.reallocate_output_async(name, 0, array.nbytes, 256, 0)
                allocator.notify_shape(name, array.shape)
                self._shapes[name] = array.shape  # trtexec up to 10.3 asks the context for it after the run.
            assert len(cuda_stand_in.blocks[self._addresses[name]]) >= array.nbytes
            if self._makers.get(name) != "Neg":
                ctypes.memmove(self._addresses[name], array.ctypes.data, array.nbytes)
        return True

    def execute_v2(self, bindings):
        self._addresses = dict(zip(self._engine._named, bindings, strict=True))
        return self._execute()

    if _MAJOR >= 10:

        def set_input_shape(self, name, shape):
            fits = all(
                ours in (-1, theirs) for ours, theirs in zip(self._engine._named[name].shape, shape, strict=True)
            )
            self._shapes[name] = shape
            return fits

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return True

        def get_tensor_address(self, name):
            return self._addresses[name]

        def set_output_allocator(self, name, output_allocator):
            self._allocators[name] = output_allocator
            return True

        def get_tensor_shape(self, name):
            return self._shape(name)

        def execute_async_v3(self, stream_handle):
            return self._execute()
    else:

        def set_binding_shape(self, binding, shape):
            self._shapes[self._engine._list[binding].name] = shape

        def set_shape_input(self, binding, shape):
            self._values[self._engine._list[binding].name] = shape

        def get_binding_shape(self, binding):
            return self._shape(self._engine._list[binding].name)
