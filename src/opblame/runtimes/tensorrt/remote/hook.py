"""TensorRT: the `execute` methods of a context. Its tensors are on the GPU, and are copied back through the driver."""

from __future__ import absolute_import, division

import ctypes

import numpy as np

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, note

_NUMPY_TYPES = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "UINT8": "u1", "INT32": "i4", "INT64": "i8", "BOOL": "?"}
_tap, _known = Tap(), Attached()


def install(module):
    # type: (Any) -> None
    _tap.wrap(module.Runtime, "deserialize_cuda_engine", _deserialized)
    for name in ("execute", "execute_async"):
        _tap.wrap(module.IExecutionContext, name, _by_batch)
    for name in ("execute_v2", "execute_async_v2"):
        _tap.wrap(module.IExecutionContext, name, _by_bindings)
    _tap.wrap(module.IExecutionContext, "execute_async_v3", _by_names)


def _deserialized(runtime, serialized_engine=None, *_, **__):
    # type: (Any, Any, *Any, **Any) -> Any
    try:
        plan = bytearray(serialized_engine)
    except TypeError:  # It is read from a stream.
        return None
    model = journal.file_model("tensorrt", plan, ".engine", device="gpu")
    return lambda engine: engine is not None and _known.of(engine).update(model=model)


def _by_batch(context, batch_size=1, bindings=(), stream_handle=0, *_, **__):
    # type: (Any, int, Any, int, *Any, **Any) -> Any
    batch = (batch_size,) if context.engine.has_implicit_batch_dimension else ()
    return _watch(context, stream_handle, lambda: _bound(context, bindings, batch))


def _by_bindings(context, bindings, stream_handle=0, *_, **__):
    # type: (Any, Any, int, *Any, **Any) -> Any
    if hasattr(context.engine, "num_bindings"):
        return _watch(context, stream_handle, lambda: _bound(context, bindings, ()))
    return _watch(context, stream_handle, lambda: _named(context, bindings))


def _by_names(context, stream_handle):
    # type: (Any, int) -> Any
    return _watch(context, stream_handle, lambda: _named(context, None))


def _bound(context, addresses, batch):
    # type: (Any, Any, tuple[int, ...]) -> Any
    """For each tensor: its name, whether it is an input, its type, layout and shape, and where it is."""
    engine = context.engine
    count = engine.num_bindings // getattr(engine, "num_optimization_profiles", 1)
    first = count * max(0, getattr(context, "active_optimization_profile", 0))
    for index in range(count):
        shape = (context if hasattr(context, "get_binding_shape") else engine).get_binding_shape(first + index)
        layout = engine.get_binding_format(index) if hasattr(engine, "get_binding_format") else "LINEAR"
        facts = (engine.get_binding_dtype(index), layout, batch + tuple(shape), addresses[first + index], "DEVICE")
        yield (engine.get_binding_name(index), engine.binding_is_input(index)) + facts


def _named(context, addresses):
    # type: (Any, Any) -> Any
    engine = context.engine
    for index in range(engine.num_io_tensors):
        name = engine.get_tensor_name(index)
        address = context.get_tensor_address(name) if addresses is None else addresses[index]
        facts = (engine.get_tensor_dtype(name), engine.get_tensor_format(name), tuple(context.get_tensor_shape(name)))
        is_input = _word(engine.get_tensor_mode(name)) == "INPUT"
        yield (name, is_input) + facts + (address, engine.get_tensor_location(name))


def _word(member):
    # type: (Any) -> str
    return str(member).rpartition(".")[2]


def _watch(context, stream_handle, tensors):
    # type: (Any, int, Any) -> Any
    known = _known.of(context.engine)
    if "model" not in known:  # It was built in this process.
        known["model"] = journal.new_model("tensorrt", "engine", device="gpu")
    if known["model"] is None or not known["model"].wants_more:
        return None
    driver, stream, capturing = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(int(stream_handle)), ctypes.c_int()
    # Waiting for a stream that is being captured would spoil the application's CUDA graph.
    if driver.cuStreamIsCapturing(stream, ctypes.byref(capturing)) or capturing.value:
        note("TensorRT calls inside a CUDA graph were not recorded.")
        return None
    note("The recorder for TensorRT has not been run on hardware by its authors.")

    def read(inputs):
        # type: (bool) -> list[dict[str, Any]]
        _check(driver.cuStreamSynchronize(stream))
        found = [_copied(driver, each[0], *each[2:]) for each in tensors() if each[1] == inputs]
        return [each for each in found if each is not None]

    end = known["model"].begin(read(True), by_place=True)
    return end and (lambda succeeded: succeeded and end(read(False)))


def _copied(driver, name, kind, layout, shape, address, location):
    # type: (Any, str, Any, Any, Any, Any, Any) -> dict[str, Any] | None
    if not address or -1 in shape or _word(kind) not in _NUMPY_TYPES or _word(layout) != "LINEAR":
        note("%s was left out: it has no fixed buffer, or a type or layout that numpy lacks." % name)
        return None
    array = np.zeros(shape, _NUMPY_TYPES[_word(kind)])
    if _word(location) == "HOST":
        ctypes.memmove(array.ctypes.data, int(address), array.nbytes)
    elif array.nbytes:  # cuMemcpy also reads the managed and mapped memory that is common on a Jetson.
        ends = [ctypes.c_uint64(each) for each in (array.ctypes.data, int(address))]
        _check(driver.cuMemcpy(ends[0], ends[1], ctypes.c_size_t(array.nbytes)))
    return journal.tensor(name, array)


def _check(status):
    # type: (int) -> None
    if status:
        raise RuntimeError("CUDA error %d" % status)
