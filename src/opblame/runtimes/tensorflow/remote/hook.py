"""TensorFlow and Keras: sessions, functions and signatures, and a Keras model's `predict` and calls."""

from __future__ import absolute_import, division

import sys

import numpy as np

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, guarded
from . import hook_freezing as freezing

_tap, _known = Tap(), Attached()
_MODE_MATTERS = ("Dropout", "BatchNormalization", "GaussianNoise", "Random")
_LEARNING = ("ResourceApply", "ResourceSparseApply", "AssignSubVariableOp", "IteratorGetNext")


def install(module):
    # type: (Any) -> None
    if hasattr(module, "BaseSession"):
        _tap.wrap(module.BaseSession, "run", _session_run)
    elif hasattr(module, "Model"):
        _tap.wrap(module.Model, "__call__", _keras_called)
        for name in ("predict", "predict_on_batch"):
            _tap.wrap(module.Model, name, lambda model, x, *_, **__: _keras(model, x, False))
        for name in ("fit", "evaluate", "train_on_batch", "test_on_batch", "save", "export"):
            _tap.wrap(module.Model, name)
    else:
        for name in ("Function", "ConcreteFunction"):
            if hasattr(module, name):
                _tap.wrap(getattr(module, name), "__call__", _function_called)


def _is_value(value):
    # type: (Any) -> bool
    return isinstance(value, (np.ndarray, np.generic)) or type(value).__name__ == "EagerTensor"


def _tensors(name, nest):
    # type: (str, Any) -> list[dict[str, Any]]
    return [journal.tensor(*leaf) for leaf in journal.leaves("" if hasattr(nest, "keys") else name, nest, _is_value)]


def _session_run(session, fetches, feed_dict=None, *_, **__):
    # type: (Any, Any, Any, *Any, **Any) -> Any
    if not feed_dict:
        return None
    wanted = journal.leaves("", fetches, lambda part: not isinstance(part, (list, tuple, dict)))
    known, key = _known.of(session), tuple(getattr(part, "name", part) for _, part in wanted)
    if key in known and not (known[key] and known[key].wants_more):
        return None
    if not all(":" in name for name in key):  # An op is run for its effect: training, restoring, initialising.
        return None
    fed = sorted(((session.graph.as_graph_element(each), value) for each, value in feed_dict.items()), key=_by_age)
    if key not in known:
        known[key] = None
        if all(each.op.name.startswith("save") for each, _ in fed):
            return None
        known[key] = model = journal.new_model("tensorflow", ", ".join(key), device=_device(session))
        if model is not None:
            guarded("the model", freezing.from_session, model, session, [each for each, _ in fed], list(key))
    inputs = [journal.tensor(_short(each.name), np.asarray(value, each.dtype.as_numpy_dtype)) for each, value in fed]
    end = known[key] and known[key].begin(inputs)

    def finish(results):
        # type: (Any) -> None
        values = journal.leaves("", results, lambda part: not isinstance(part, (list, tuple, dict)))
        end([journal.tensor(_short(name), value) for name, (_, value) in zip(key, values)])

    return end and finish


def _by_age(feed):
    # type: (Any) -> int
    return int(getattr(feed[0].op, "_id", 0))


def _short(name):
    # type: (str) -> str
    return name[:-2] if name.endswith(":0") else name


def _device(session=None):
    # type: (Any) -> str
    devices = session.list_devices() if session else sys.modules["tensorflow"].config.get_visible_devices()
    return "gpu" if any(each.device_type == "GPU" for each in devices) else "cpu"


def _keras_called(*arguments, **keywords):
    # type: (*Any, **Any) -> Any
    training = keywords.get("training", arguments[2] if len(arguments) > 2 else None)
    return _keras(arguments[0], arguments[1] if len(arguments) > 1 else keywords.get("inputs"), training is True)


def _keras(keras, given, training):
    # type: (Any, Any, bool) -> Any
    known = _known.of(keras)
    if training in known and not (known[training] and known[training].wants_more):
        return None
    if not journal.leaves("", given, _is_value) or _is_building_a_graph():
        return None
    inputs, first = _tensors("input", given), training not in known
    declared = [_short(each.name) for each in getattr(keras, "inputs", None) or ()]
    if len(declared) == len(inputs) and not hasattr(given, "keys"):
        inputs = [dict(each, name=name) for each, name in zip(inputs, declared)]
    if first:
        known[training] = None
        layers = keras._flatten_layers() if hasattr(keras, "_flatten_layers") else keras.layers
        changed = [each.name for each in layers if any(word in type(each).__name__ for word in _MODE_MATTERS)]
        known[training] = journal.new_model("tensorflow", keras.name, training=changed if training else [])
    model = known[training]
    end = model and model.begin(inputs, by_place=True)

    def finish(results):
        # type: (Any) -> None
        end(_tensors("output", results))
        if first:  # A subclassed model has no weights before its first call.
            names = [getattr(each, "path", each.name) for each in keras.weights]
            model.update(weights=[journal.weight(*pair) for pair in zip(names, keras.get_weights())])
            session = freezing.from_keras(model, keras, given, inputs)
            model.place_on(_device(session))

    return end and finish


def _is_building_a_graph():
    # type: () -> bool
    return bool(getattr(sys.modules.get("tensorflow"), "inside_function", bool)())


def _function_called(*arguments, **keywords):
    # type: (*Any, **Any) -> Any
    """Whether a function is a model shows only once it is traced, so its first inputs are saved after the call."""
    function, arguments = arguments[0], arguments[1:]
    known = _known.of(function)
    if "model" in known and not (known["model"] and known["model"].wants_more):
        return None
    values = [value for _, value in journal.leaves("", (arguments, keywords), _is_value)]
    if not values or _is_building_a_graph():
        return None

    def finish(results):
        # type: (Any) -> None
        if "model" not in known:
            known["model"] = None
            is_traced = not hasattr(function, "get_concrete_function")
            concrete = function if is_traced else function.get_concrete_function(*arguments, **keywords)
            known["names"] = [_short(each.name) for each in concrete.inputs[: len(values)]]
            known["model"] = _introduce_function(concrete)
        names, fed = known["names"], list(values)
        if len(keywords) == len(values) and set(keywords) == set(names):
            fed = [keywords[name] for name in names]
        end = known["model"] and known["model"].begin([journal.tensor(*pair) for pair in zip(names, fed)], True)
        if end:
            end(_tensors("output", results))

    return finish


def _introduce_function(concrete):
    # type: (Any) -> Any
    ops = [op.type for op in concrete.graph.get_operations()]
    is_imported = type(concrete).__name__ == "WrappedFunction"
    if not (concrete.variables or is_imported) or any(op.startswith(_LEARNING) for op in ops):
        return None
    model = journal.new_model("tensorflow", str(concrete.graph.name), device=_device())
    if model is not None:
        guarded("the model", freezing.from_function, model, lambda: concrete)
    return model
