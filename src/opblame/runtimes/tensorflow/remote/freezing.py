"""Turning a checkpoint, a SavedModel or a Keras file into a graph whose weights are constants."""

from __future__ import absolute_import, division

import collections
import difflib
import importlib
import os

from ....worker.adapter import BadUsage, describe
from ....worker.hints import Any  # noqa: F401

_VARIABLE_READS = {"RefSwitch": "Switch", "RefIdentity": "Identity", "RefEnter": "Enter"}
_NAMES = {"keras": "Keras model", "saved_model": "SavedModel", "checkpoint": "checkpoint"}


def freeze(tf, v1, config, kind, folder, name, outputs):
    # type: (Any, Any, Any, str, str, str, list[str]) -> dict[str, Any]
    notes = []  # type: list[str]
    path, eager = os.path.join(folder, name), not tf.__version__.startswith("1.")
    try:
        if kind == "checkpoint":
            graph, named = _checkpoint(v1, config, path, outputs)
        elif kind == "keras":
            graph, named = _keras_2(tf, path, outputs) if eager else _keras_1(v1, config, path, outputs)
        else:
            graph, named = _saved_model(tf, v1, config, folder, outputs, notes)
    except BadUsage:
        raise
    except Exception as error:
        raise BadUsage(
            "TensorFlow %s cannot load the %s %s: %s\nName the Python that saved it with --reference tensorflow "
            "--reference-python, or freeze it to a .pb file there."
            % (tf.__version__, _NAMES[kind], name, describe(error).replace(folder + os.sep, "")[:600])
        )
    return {"graph": bytearray(graph.SerializeToString()), "outputs": list(named.items()), "notes": notes}


def _known(outputs, aliases, graph):
    # type: (list[str], dict[str, str], Any) -> Any
    """The tensors that the user asked for by their own names or a signature's, or else all of the signature's.

    Each maps to the name that it was asked for by.
    """
    names = {node.name for node in graph.node}
    for name in outputs:
        if name not in aliases and name.split(":")[0] not in names:
            close = difflib.get_close_matches(name, list(aliases) + sorted(names), 3) or sorted(aliases)
            raise BadUsage("The model has no tensor or node '%s' for --outputs. Try %s." % (name, ", ".join(close)))
    return collections.OrderedDict((aliases.get(name, name), name) for name in outputs or sorted(aliases))


def _from_session(v1, session, outputs):
    # type: (Any, Any, list[str]) -> Any
    graph = session.graph.as_graph_def()
    nodes = [name.split(":")[0] for name in outputs]
    frozen = v1.graph_util.convert_variables_to_constants(session, graph, nodes)
    # What wrote to a variable, such as a moving average, now has a constant to write to.
    for node in frozen.node:
        if node.op in _VARIABLE_READS:
            node.op = _VARIABLE_READS[node.op]
        elif node.op in ("Assign", "AssignAdd", "AssignSub"):
            if node.op == "Assign":
                del node.input[0]
            node.op = node.op[len("Assign") :] or "Identity"
            for attribute in [key for key in node.attr if key != "T"]:
                del node.attr[attribute]
    frozen.versions.CopyFrom(graph.versions)
    return frozen


def _checkpoint(v1, config, path, outputs):
    # type: (Any, Any, str, list[str]) -> tuple[Any, Any]
    with v1.Graph().as_default() as graph, v1.Session(config=config) as session:
        saver = v1.train.import_meta_graph(path, clear_devices=True)
        outputs = _known(outputs, {}, graph.as_graph_def())
        if saver is not None:
            saver.restore(session, path[: -len(".meta")])
        return _from_session(v1, session, outputs), outputs


def _saved_model(tf, v1, config, folder, outputs, notes):
    # type: (Any, Any, Any, str, list[str], list[str]) -> tuple[Any, Any]
    saved = _parse_saved_model(folder)
    meta = sorted(saved.meta_graphs, key=lambda each: list(each.meta_info_def.tags) != ["serve"])[0]
    tags = list(meta.meta_info_def.tags)
    public = (key for key in meta.signature_def if not key.startswith("__"))
    keys = sorted(public, key=lambda key: (key != "serving_default", key))
    if len(keys) > 1:
        notes.append("Of its signatures (%s), %s was examined." % (", ".join(keys), keys[0]))
    has_objects = any(field.name == "object_graph_def" for field, _ in meta.ListFields())
    if not keys and (has_objects or not outputs):
        raise BadUsage("The SavedModel has no signature. Save it with one, or freeze it to a .pb file.")
    if has_objects and not tf.__version__.startswith("1."):
        model = tf.saved_model.load(folder, tags)  # It owns the variables, so it must outlive the freezing.
        return _from_function(tf, model.signatures[keys[0]], outputs)
    with v1.Graph().as_default() as graph, v1.Session(config=config) as session:
        v1.saved_model.loader.load(session, tags, folder, clear_devices=True)
        named = {key: info.name for key, info in meta.signature_def[keys[0]].outputs.items()} if keys else {}
        outputs = _known(outputs, named, graph.as_graph_def())
        return _from_session(v1, session, outputs), outputs


def _parse_saved_model(folder):
    # type: (str) -> Any
    loader = importlib.import_module("tensorflow.python.saved_model.loader_impl")
    return (getattr(loader, "parse_saved_model", None) or loader._parse_saved_model)(folder)


def _from_function(tf, function, outputs):
    # type: (Any, Any, list[str]) -> tuple[Any, Any]
    """Calls are inlined, so that single ops can be blamed. Loops and branches stay functions."""
    converter = importlib.import_module("tensorflow.python.framework.convert_to_constants")
    try:
        frozen = converter.convert_variables_to_constants_v2(function, False, aggressive_inlining=True)
    except TypeError:  # before 2.3
        frozen = converter.convert_variables_to_constants_v2(function, False)
    graph, structure = frozen.graph.as_graph_def(), function.structured_outputs
    tensors = [tensor.name for tensor in frozen.outputs]
    keys = sorted(structure) if isinstance(structure, dict) and len(structure) == len(tensors) else tensors
    return graph, _known(outputs or keys, dict(zip(keys, tensors)), graph)


def _keras_2(tf, path, outputs):
    # type: (Any, str, list[str]) -> tuple[Any, Any]
    model = tf.keras.models.load_model(path, compile=False)
    specs = [tf.TensorSpec(each.shape, each.dtype, each.name.split(":")[0]) for each in model.inputs]
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))

    def call(*inputs):
        # type: (Any) -> Any
        if isinstance(structure, dict):
            return model(tf.nest.pack_sequence_as(structure, list(inputs)), training=False)
        return model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)

    return _from_function(tf, tf.function(call, autograph=False).get_concrete_function(*specs), outputs)


def _keras_1(v1, config, path, outputs):
    # type: (Any, Any, str, list[str]) -> tuple[Any, Any]
    try:
        keras = importlib.import_module("keras")  # type: Any
    except ImportError:
        keras = v1.keras
    with v1.Graph().as_default() as graph, v1.Session(config=config) as session:
        keras.backend.set_learning_phase(0)
        model = keras.models.load_model(path, compile=False)
        named = {name: tensor.name for name, tensor in zip(model.output_names, model.outputs)}
        outputs = _known(outputs or list(model.output_names), named, graph.as_graph_def())
        return _from_session(v1, session, outputs), outputs
