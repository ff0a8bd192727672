"""Saves what a live session, function or Keras model computes as a frozen GraphDef, without a word of output."""

from __future__ import absolute_import, division

import contextlib
import importlib
import os
import re
import sys
import tempfile
import threading
import warnings

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal

_PLAIN_FORMS = {"RefSwitch": "Switch", "RefIdentity": "Identity", "RefEnter": "Enter", "ReadVariableOp": "Identity"}
_PLAIN_FORMS.update(AssignAdd="Add", AssignSub="Sub", Assign="Identity")
_LOG_LINE = re.compile(b"(WARNING: All log|[IWE][0-9]{4} |[0-9-]{10} [0-9:.]+: [IWE] )")


def from_session(model, session, fed, outputs):
    # type: (Any, Any, list[Any], list[str]) -> None
    """TensorFlow's own freezer prints, and would keep whatever lies before a fed tensor."""
    whole = session.graph.as_graph_def()
    feeds = {each.op.name: each for each in fed}
    needed = _needed({node.name: node for node in whole.node}, outputs, feeds)
    frozen = type(whole)(versions=whole.versions, library=whole.library)
    frozen.node.extend(node for node in whole.node if node.name in needed)
    values = session.run(_variable_reads(whole, needed - set(feeds)))
    make_tensor = importlib.import_module("tensorflow.python.framework.tensor_util").make_tensor_proto
    for node in frozen.node:
        node.device = ""
        if node.name in feeds:
            _become(node, "Placeholder", [], dtype=feeds[node.name].dtype.as_datatype_enum)
            node.attr["shape"].shape.CopyFrom(feeds[node.name].shape.as_proto())
        elif node.name in values:
            _become(node, "Const", [], dtype=node.attr["dtype"].type)
            node.attr["value"].tensor.CopyFrom(make_tensor(values[node.name]))
        elif node.op == "ResourceGather":
            _become(node, "Gather", node.input, Tparams=node.attr["dtype"].type, Tindices=node.attr["Tindices"].type)
        elif node.op in _PLAIN_FORMS and node.op != "RefEnter":
            kind = node.attr["dtype" if node.op == "ReadVariableOp" else "T"].type
            _become(node, _PLAIN_FORMS[node.op], node.input[node.op == "Assign" :], T=kind)
        node.op = _PLAIN_FORMS.get(node.op, node.op)
        if "_class" in node.attr:
            del node.attr["_class"]
    model.update(weights=[journal.weight(name, values[name]) for name in sorted(values)])
    _keep(model, frozen, outputs)


def _needed(nodes, outputs, feeds):
    # type: (dict[str, Any], list[str], Any) -> set[str]
    needed, waiting = set(), list(outputs)  # type: set[str], list[str]
    while waiting:
        name = waiting.pop().lstrip("^").split(":")[0]
        if name not in needed:
            needed.add(name)
            waiting.extend(() if name in feeds else nodes[name].input)
    return needed


def _variable_reads(graph, needed):
    # type: (Any, set[str]) -> dict[str, str]
    reads = {node.name: node.name + ":0" for node in graph.node if node.op in ("Variable", "VariableV2")}
    for node in graph.node:
        if node.op == "ReadVariableOp" and len(node.input) == 1:
            reads.setdefault(node.input[0], node.name + ":0")
    return {name: read for name, read in reads.items() if name in needed}


def _become(node, op, inputs, **types):
    # type: (Any, str, Any, **int) -> None
    inputs = list(inputs)
    node.op = op
    node.ClearField("input")
    node.ClearField("attr")
    node.input.extend(inputs)
    for name, kind in types.items():
        node.attr[name].type = kind


def _keep(model, graph, outputs):
    # type: (Any, Any, list[str]) -> None
    model.keep_files(bytearray(graph.SerializeToString()), "model.pb")
    model.update(outputs=outputs)


def from_keras(model, keras, given, inputs):
    # type: (Any, Any, Any, list[dict[str, Any]]) -> Any
    """Returns the model's session, where it has one."""
    tf = sys.modules["tensorflow"]
    if not getattr(tf, "executing_eagerly", bool)():
        home = next(kind.__module__ for kind in type(keras).__mro__ if ".engine." in kind.__module__)
        with _quietly():
            session = importlib.import_module(home.split(".engine.")[0] + ".backend").get_session()
        from_session(model, session, keras.inputs, [each.name for each in keras.outputs])
        return session
    declared = getattr(keras, "inputs", None) or ()
    kinds = [each.dtype for each in declared] if len(declared) == len(inputs) else [each["dtype"] for each in inputs]
    specs = [tf.TensorSpec([None] + each["shape"][1:], kind, each["name"]) for each, kind in zip(inputs, kinds)]

    def call(*tensors):
        # type: (*Any) -> Any
        return keras(tf.nest.pack_sequence_as(given, list(tensors)), training=False)

    from_function(model, lambda: tf.function(call, autograph=False).get_concrete_function(*specs))
    return None


def from_function(model, trace):
    # type: (Any, Any) -> None
    with _quietly():
        convert = importlib.import_module("tensorflow.python.framework.convert_to_constants")
        concrete = trace()
        try:
            frozen = convert.convert_variables_to_constants_v2(concrete, False, aggressive_inlining=True)
        except TypeError:  # before 2.3
            frozen = convert.convert_variables_to_constants_v2(concrete, False)
    _keep(model, frozen.graph.as_graph_def(), [each.name for each in frozen.outputs])


class _OthersOnly(object):
    """A stream that drops what the thread that made it writes."""

    def __init__(self, stream):
        # type: (Any) -> None
        self._stream, self._thread = stream, threading.current_thread()

    def write(self, text):
        # type: (Any) -> Any
        return len(text) if threading.current_thread() is self._thread else self._stream.write(text)

    def __getattr__(self, name):
        # type: (str) -> Any
        return getattr(self._stream, name)


@contextlib.contextmanager
def _quietly():
    # type: () -> Any
    """Tracing repeats the model's prints, and Grappler logs from C++. What other threads write still gets out."""
    sys.stderr.flush()
    stdout, stderr = sys.stdout, os.dup(2)
    with tempfile.TemporaryFile() as held, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sys.stdout = _OthersOnly(stdout)
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stdout = stdout
            os.dup2(stderr, 2)
            os.close(stderr)
            held.seek(0)
            os.write(2, b"".join(line for line in held if not _LOG_LINE.match(line)))
