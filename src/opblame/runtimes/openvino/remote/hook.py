"""OpenVINO, from the 2022 API on: compiled models, and requests that are run or waited for."""

from __future__ import absolute_import, division

import os

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap
from ...onnxruntime.remote.hook import onnx_model

_tap, _known = Tap(), Attached()


def install(module):
    # type: (Any) -> None
    if not hasattr(module, "Core"):
        return
    _tap.wrap(module.Core, "read_model", _read)
    _tap.wrap(module.Core, "compile_model", _compiled)
    _tap.wrap(module, "compile_model", lambda *arguments, **keywords: _compiled(None, *arguments, **keywords))
    _tap.wrap(module.CompiledModel, "create_infer_request", _request_made)
    for name in ("__call__", "infer_new_request"):
        _tap.wrap(module.CompiledModel, name, _called)
    _tap.wrap(module.InferRequest, "infer", _inferred)
    _tap.wrap(module.InferRequest, "start_async", _started)
    _tap.wrap(module.InferRequest, "wait", lambda request: _known.of(request).pop("finish", None))
    _tap.wrap(module.AsyncInferQueue, "__init__", _queue_made)
    _tap.wrap(module.AsyncInferQueue, "start_async", _queued)


def _path_of(source):
    # type: (Any) -> str | None
    return os.path.abspath(str(source)) if isinstance(source, str) or hasattr(source, "__fspath__") else None


def _read(core, model, *_, **__):
    # type: (Any, Any, *Any, **Any) -> Any
    return lambda result: _known.of(result).update(path=_path_of(model), ops=len(result.get_ops()))


def _compiled(core, model, device_name=None, config=None, *_, **__):
    # type: (Any, Any, Any, Any, *Any, **Any) -> Any
    settings = {str(key): str(value) for key, value in (config or {}).items()}
    facts = {"device": (device_name or "AUTO").lower(), "settings": settings}  # type: dict[str, Any]
    path = _path_of(model)
    if path is None and hasattr(model, "get_ops") and _known.of(model).get("ops") == len(model.get_ops()):
        path = _known.of(model)["path"]  # With preprocessing built in, it is no longer the file's model.
    if path is None:
        kept = journal.new_model("openvino", "a model in memory", **facts)
    elif path.endswith(".xml"):
        weights = [name for name in [os.path.basename(path)[:-3] + "bin"] if os.path.exists(path[:-3] + "bin")]
        kept = journal.file_model("openvino", path, ".xml", weights, **facts)
    elif path.endswith(".onnx"):
        kept = onnx_model("openvino", path, **facts)
    else:
        kept = journal.file_model("openvino", path, os.path.splitext(path)[1], **facts)
    return lambda compiled: _known.of(compiled).update(model=kept)


def _request_made(compiled):
    # type: (Any) -> Any
    return lambda request: _known.of(request).update(model=_known.of(compiled).get("model"))


def _queue_made(queue, model, *_, **__):
    # type: (Any, Any, *Any, **Any) -> None
    _known.of(queue).update(model=_known.of(model).get("model"), ports=list(model.inputs))


def _name(port, place):
    # type: (Any, int) -> str
    return str(port.get_any_name()) if port.get_names() else str(place)


def _begin(owner, ports, inputs):
    # type: (Any, Any, Any) -> Any
    """Inputs come as a mapping by name, place or port, as a list, alone, or were set on the request earlier."""
    if not isinstance(inputs, dict):
        listed = isinstance(inputs, (list, tuple)) and (len(ports) > 1 or hasattr(inputs[0], "shape"))
        inputs = {} if inputs is None else dict(enumerate(inputs if listed else [inputs]))
    tensors = []
    for place, port in enumerate(ports):
        names = port.get_names()
        keys = [key for key in inputs if {key} & (names | {place}) or (hasattr(key, "get_names") and key == port)]
        value = inputs[keys[0]] if keys else owner.get_input_tensor(place)
        tensors.append(journal.tensor(_name(port, place), value.data if hasattr(value, "element_type") else value))
    return _known.of(owner)["model"].begin(tensors, by_place=True)


def _is_wanted(owner):
    # type: (Any) -> bool
    model = _known.of(owner).get("model")
    return model is not None and bool(model.wants_more)


def _results(ports, results):
    # type: (Any, Any) -> list[dict[str, Any]]
    return [journal.tensor(_name(port, place), results[place]) for place, port in enumerate(ports)]


def _called(compiled, inputs=None, *_, **__):
    # type: (Any, Any, *Any, **Any) -> Any
    end = _is_wanted(compiled) and _begin(compiled, compiled.inputs, inputs)
    return end and (lambda results: end(_results(compiled.outputs, list(results.values()))))


def _inferred(request, inputs=None, *_, **__):
    # type: (Any, Any, *Any, **Any) -> Any
    end = _is_wanted(request) and _begin(request, request.model_inputs, inputs)
    return end and (lambda _: end(_results(request.model_outputs, [each.data for each in request.output_tensors])))


def _started(request, inputs=None, *_, **__):
    # type: (Any, Any, *Any, **Any) -> None
    _known.of(request)["finish"] = _inferred(request, inputs)


def _queued(queue, inputs=None, *_, **__):
    # type: (Any, Any, *Any, **Any) -> None
    """Only the inputs: the outputs go to the application's callback."""
    if _is_wanted(queue):
        _begin(queue, _known.of(queue)["ports"], inputs)
