"""Running an engine: by named tensors from TensorRT 8.5 on, and by numbered bindings before."""

from __future__ import absolute_import, division

import numpy as np

from ....worker.adapter import BadUsage, Refused
from ....worker.hints import Any  # noqa: F401
from .profiles import feed_for

# The bindings' own nptype() fails on numpy 1.24 and later.
_NUMPY_TYPES = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "UINT8": "u1", "INT32": "i4", "INT64": "i8", "BOOL": "?"}


def _numpy_type(name, kind, layout):
    # type: (str, Any, Any) -> Any
    kind, layout = [str(each).split(".")[-1] for each in (kind, layout)]
    if kind not in _NUMPY_TYPES or layout != "LINEAR":
        raise BadUsage(
            "The engine's %s is %s in %s layout. Build it with plain inputs and outputs." % (name, kind, layout)
        )
    return np.dtype(_NUMPY_TYPES[kind])


class Engine(object):
    """An engine on the GPU. `inputs` and `outputs` map names to numpy types, in the engine's order."""

    def __init__(self, library, cuda, plan, settings):
        # type: (Any, Any, bytes, dict[str, Any]) -> None
        library.prepare(settings)
        self._library, self._cuda, self._runtime = library, cuda, library.trt.Runtime(library.logger)
        if settings.get("DLA_core", -1) >= 0 and hasattr(self._runtime, "DLA_core"):
            self._runtime.DLA_core = settings["DLA_core"]
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._require(engine is not None, "The engine could not be deserialized.")
        self._context = engine.create_execution_context()
        self._require(self._context is not None, "No execution context could be made.")
        self._is_named = hasattr(engine, "num_io_tensors")
        if self._is_named:
            self._names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
            fed = [engine.get_tensor_mode(name) == library.trt.TensorIOMode.INPUT for name in self._names]
            kinds = [(engine.get_tensor_dtype(name), engine.get_tensor_format(name)) for name in self._names]
        elif engine.has_implicit_batch_dimension:
            raise BadUsage("The engine has an implicit batch, as from UFF or Caffe. Give one that was built from ONNX.")
        else:
            indices = range(engine.num_bindings // engine.num_optimization_profiles)
            self._names = [engine.get_binding_name(index) for index in indices]
            fed = [engine.binding_is_input(index) for index in indices]
            kinds = [(engine.get_binding_dtype(index), engine.get_binding_format(index)) for index in indices]
        types = [(name, _numpy_type(name, *kind)) for name, kind in zip(self._names, kinds)]
        self.inputs = dict(pair for pair, is_input in zip(types, fed) if is_input)
        self.outputs = dict(pair for pair, is_input in zip(types, fed) if not is_input)
        self._data_dependent = set()  # type: set[str]

    def _require(self, done, otherwise):
        # type: (Any, str) -> None
        if not done:
            raise self._library.refusal(otherwise)

    def execute(self, feeds, marker=None):
        # type: (dict[str, Any], int | None) -> dict[str, Any]
        """With a `marker`, every byte of the output buffers holds it beforehand."""
        del self._library.errors[:]
        for name in self.inputs:
            if feed_for(name, feeds) is None:
                raise Refused("The engine has an input '%s', which the model lacks." % name)
        arrays = {name: np.array(feed_for(name, feeds), dtype, order="C") for name, dtype in self.inputs.items()}
        try:
            return (self._by_names if self._is_named else self._by_bindings)(arrays, marker)
        finally:
            self._cuda.free_all()

    def _by_names(self, arrays, marker):
        # type: (dict[str, Any], int | None) -> dict[str, Any]
        trt, context, cuda = self._library.trt, self._context, self._cuda
        on_host = {name for name in self._names if self._engine.get_tensor_location(name) == trt.TensorLocation.HOST}
        for name, array in arrays.items():
            self._require(context.set_input_shape(name, array.shape), "%s cannot have this shape." % name)
            address = array.ctypes.data if name in on_host else cuda.upload(array)
            self._require(context.set_tensor_address(name, address), "%s could not be bound." % name)
        shapes = {name: tuple(context.get_tensor_shape(name)) for name in self.outputs}
        results, addresses = {}, {}  # type: dict[str, Any], dict[str, int]
        allocator = _output_allocator(trt, cuda, marker, addresses, shapes)
        # After a run the context may state that run's shape, and it keeps the allocator that it was given.
        self._data_dependent.update(name for name in self.outputs if -1 in shapes[name])
        for name, dtype in self.outputs.items():
            if name in self._data_dependent:
                self._require(context.set_output_allocator(name, allocator), "%s could not be bound." % name)
                continue
            array = results[name] = np.zeros(shapes[name], dtype)
            if name not in on_host:
                addresses[name] = cuda.allocate(array.nbytes, marker)
            self._require(context.set_tensor_address(name, addresses.get(name, array.ctypes.data)), "Binding failed.")
        cuda.synchronize()
        self._require(context.execute_async_v3(0), "The engine did not run.")
        cuda.synchronize()
        for name, dtype in self.outputs.items():
            if name not in results:
                results[name] = np.zeros(shapes[name], dtype)
            if name in addresses:
                cuda.download(addresses[name], results[name])
        return results

    def _by_bindings(self, arrays, marker):
        # type: (dict[str, Any], int | None) -> dict[str, Any]
        engine, context, cuda = self._engine, self._context, self._cuda
        addresses, results = [0] * engine.num_bindings, {}
        for name, array in arrays.items():
            index = self._names.index(name)
            if engine.is_shape_binding(index):
                context.set_shape_input(index, [int(value) for value in array.flat])
            elif -1 in tuple(engine.get_binding_shape(index)):
                context.set_binding_shape(index, array.shape)
            self._require(tuple(context.get_binding_shape(index)) == array.shape, "%s cannot have this shape." % name)
            addresses[index] = cuda.upload(array)
        for name, dtype in self.outputs.items():
            index = self._names.index(name)
            results[name] = np.zeros(tuple(context.get_binding_shape(index)), dtype)
            addresses[index] = cuda.allocate(results[name].nbytes, marker)
        cuda.synchronize()
        self._require(context.execute_v2(addresses), "The engine did not run.")
        cuda.synchronize()
        for name, array in results.items():
            index = self._names.index(name)
            if engine.is_execution_binding(index):
                cuda.download(addresses[index], array)
            else:
                array.flat[:] = context.get_shape(index)
        return results

    def close(self):
        # type: () -> None
        """Each must go before what made it."""
        del self._context, self._engine, self._runtime


def _output_allocator(trt, cuda, marker, addresses, shapes):
    # type: (Any, Any, int | None, dict[str, int], dict[str, Any]) -> Any
    def reallocate(allocator, name, memory, size, alignment, stream=None):
        # type: (Any, str, Any, int, int, Any) -> int
        addresses[name] = cuda.allocate(size, marker)
        return addresses[name]

    def notify(allocator, name, shape):
        # type: (Any, str, Any) -> None
        shapes[name] = tuple(shape)

    methods = {"reallocate_output": reallocate, "reallocate_output_async": reallocate, "notify_shape": notify}
    return type("Allocator", (trt.IOutputAllocator,), methods)()
