"""ONNX Runtime: `run`, `run_with_ort_values` and `run_with_iobinding`."""

from __future__ import absolute_import, division

import io
import mmap
import os
import re

import numpy as np

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, note

_tap, _known = Tap(), Attached()


def install(module):
    # type: (Any) -> None
    _tap.wrap(module.InferenceSession, "__init__", _created)
    _tap.wrap(module.InferenceSession, "run", _run)
    _tap.wrap(module.InferenceSession, "run_with_ort_values", _run_with_values)
    _tap.wrap(module.InferenceSession, "run_with_iobinding", _run_with_binding)
    for name in ("bind_cpu_input", "bind_ortvalue_input"):
        _tap.wrap(getattr(module, "IOBinding", module), name, _bound)
    for name in ("bind_output", "bind_ortvalue_output"):
        _tap.wrap(getattr(module, "IOBinding", module), name, _bound_output)


def onnx_model(runtime, source, **facts):
    # type: (str, Any, **Any) -> Any
    """`source` is a path or the model's bytes."""
    if isinstance(source, bytes) and (b"\0" in source or not os.path.isfile(source)):
        return journal.file_model(runtime, bytearray(source), ".onnx", **facts)
    path = str(source) if hasattr(source, "__fspath__") else source
    return journal.file_model(runtime, path, ".ort" if path.endswith(".ort") else ".onnx", _data_files(path), **facts)


def _data_files(path):
    # type: (str) -> list[str]
    """The files of external weights, found by their key in the protobuf: the application may not have `onnx`."""
    with io.open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        found = re.finditer(b"\n\x08location\x12([\x01-\x7f])", data)
        names = {data[each.end() : each.end() + ord(each.group(1))].decode("utf-8", "replace") for each in found}
    return sorted(name for name in names if os.path.isfile(os.path.join(os.path.dirname(path), name)))


def _created(session, path_or_bytes, sess_options=None, providers=None, provider_options=None, *_, **__):
    # type: (Any, Any, Any, Any, Any, *Any, **Any) -> Any
    level = getattr(sess_options, "graph_optimization_level", None)
    chosen = level is not None and not str(level).endswith("ORT_ENABLE_ALL")
    settings = {"graph_optimization_level": str(level).rpartition(".")[2]} if chosen else {}
    model = _known.of(session)["model"] = onnx_model("onnxruntime", path_or_bytes, settings=settings)
    if model is None:
        return None

    def loaded(_):
        # type: (Any) -> None
        provider = session.get_providers()[0]
        model.place_on(provider.replace("ExecutionProvider", "").lower())
        chosen = _chosen_options(session, provider, providers, provider_options)
        model.update(settings=dict(settings, **{"provider." + key: value for key, value in chosen.items()}))

    return loaded


def _chosen_options(session, provider, providers, options):
    # type: (Any, str, Any, Any) -> dict[str, str]
    """Those that the application gave and the provider took. A plug-in is given its own before the session is made."""
    taken = session.get_provider_options().get(provider, {}) if hasattr(session, "get_provider_options") else {}
    pairs = zip(providers, options) if options else (each for each in providers or () if isinstance(each, tuple))
    given = dict(pairs).get(provider, ()) if providers else taken
    # An address, such as a stream's, means nothing in another process.
    return {key: taken[key] for key in given if key in taken and not re.search("_stream$|^gpu_external_", key)}


def _run(session, output_names, input_feed, *_, **__):
    # type: (Any, Any, Any, *Any, **Any) -> Any
    model = _known.of(session).get("model")
    if model is None or not model.wants_more:
        return None
    places = {each.name: place for place, each in enumerate(session.get_inputs())}
    fed = sorted(input_feed.items(), key=lambda pair: places.get(pair[0], len(places)))
    end = model.begin([journal.tensor(name, _values(value)) for name, value in fed], by_place=not output_names)
    names = output_names or [each.name for each in session.get_outputs()]
    return end and (lambda results: end([leaf for pair in zip(names, results) for leaf in _tensors(*pair)]))


def _run_with_values(session, output_names, input_dict_ort_values, *_, **__):
    # type: (Any, Any, Any, *Any, **Any) -> Any
    return _run(session, output_names, input_dict_ort_values)


def _values(value):
    # type: (Any) -> Any
    return value.numpy() if hasattr(value, "is_tensor") else value


def _tensors(name, result):
    # type: (str, Any) -> list[dict[str, Any]]
    found = journal.leaves(name, _values(result), lambda value: isinstance(value, (np.ndarray, float)))
    return [journal.tensor(*leaf) for leaf in found]


def _bound(binding, name, *value, **keyword):
    # type: (Any, str, *Any, **Any) -> None
    _known.of(binding).setdefault("inputs", {})[name] = (list(value) + list(keyword.values()))[0]


def _bound_output(binding, name, *_, **__):
    # type: (Any, str, *Any, **Any) -> None
    names = _known.of(binding).setdefault("outputs", [])
    if name not in names:
        names.append(name)


def _run_with_binding(session, iobinding, *_, **__):
    # type: (Any, Any, *Any, **Any) -> Any
    model, bound = _known.of(session).get("model"), _known.of(iobinding)
    if model is None or not model.wants_more:
        return None
    if any(each.name not in bound.get("inputs", ()) for each in session.get_inputs()):
        note("An input was bound by its address with bind_input, so those calls were not recorded.")
        return None
    finish = _run(session, list(bound.get("outputs", ())), bound["inputs"])
    return finish and (lambda _: finish(iobinding.copy_outputs_to_cpu()))
