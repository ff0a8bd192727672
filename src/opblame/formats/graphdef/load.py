"""Reading a GraphDef file. Checkpoints, SavedModels and Keras files become one in a worker first."""

from __future__ import annotations

from collections.abc import Container, Sequence
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from opblame.errors import UsageError
from opblame.formats.graphdef import freezing
from opblame.formats.graphdef.attributes import late_defaults
from opblame.formats.graphdef.ends import sinks
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.nodes import PLACEHOLDERS, VARIABLES
from opblame.formats.graphdef.protos import GraphDef, split
from opblame.model.load import Model, Source, Worker
from opblame.model.model_file import check_model_file
from opblame.model.topology import unknown_output


def load(source: Source) -> Model:
    if freezing.is_needed(source.path):
        proto, outputs, notes = freezing.freeze(source)
        graph = _graph_of(proto, list(outputs), source.path)
        named = dict(zip(outputs.values(), graph.outputs, strict=True))
    else:
        proto, notes, named = parse(source.path), [], {}
        graph = _graph_of(proto, source.outputs, source.path, _unknown_defaults(proto, source.target))
    if fixed := [node.name for node in graph.nodes if node.op == "PlaceholderWithDefault"]:
        notes.append(f"These inputs were left at their defaults: {', '.join(fixed)}.")
    model = Model.of(graph, notes)
    return Model(model.inputs, graph.deciding, model.first_reader, notes, named_outputs=named)


def read(path: Path, outputs: Sequence[str] = ()) -> GraphDefGraph:
    """A frozen graph, binary or text. This needs no TensorFlow."""
    check_model_file(path)
    if freezing.is_needed(path):
        raise UsageError(f"{path} is not a frozen graph, and only TensorFlow can make it one. Freeze it to a .pb file.")
    return _graph_of(parse(path), outputs, path)


def parse(path: Path) -> GraphDef:
    data = path.read_bytes()
    try:
        proto = GraphDef.FromString(data)
    except DecodeError:
        proto = GraphDef()
    try:
        if not proto.node:
            proto = text_format.Parse(data.decode(), GraphDef(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeError):
        proto = GraphDef()
    if not proto.node or not all(node.name and node.op for node in proto.node):
        raise UsageError(
            f"{path} is not a whole GraphDef: it is cut short, damaged or in another format. Export or copy it again."
        )
    return proto


def _graph_of(
    proto: GraphDef, outputs: Sequence[str], path: Path, keep: Container[tuple[str, str]] = ()
) -> GraphDefGraph:
    names = [node.name for node in proto.node]
    for name in outputs:
        if (not name.partition(":")[2].isdigit() and ":" in name) or split(name)[0] not in names:
            raise unknown_output(name, names, sinks(proto))
    if not any(node.op in PLACEHOLDERS for node in proto.node):
        for node in (node for node in proto.node if node.op == "PlaceholderWithDefault"):
            node.op, node.input[:] = "Placeholder", []
    if not (outputs := outputs or sinks(proto)):
        raise UsageError(f"Nothing in {path} is computed from an input. Name the nodes to examine with --outputs.")
    graph = GraphDefGraph.from_proto(proto, list(dict.fromkeys(outputs)), keep)
    if variables := [name for name, node in graph.defs.items() if node.op in VARIABLES]:
        raise UsageError(
            f"{path} is not frozen: it has no values for its variables, such as {variables[0]}. "
            "Give the checkpoint's .meta file or the SavedModel instead."
        )
    return graph


def _unknown_defaults(proto: GraphDef, target: Worker) -> set[tuple[str, str]]:
    """These stay in the graph: if the target refuses the file for them, it must be seen to."""
    inner = (node for function in proto.library.function for node in function.node_def)
    spelled = {(node.op, name) for node in (*proto.node, *inner) for name in late_defaults(node)}
    if not spelled or target.runtime != "tensorflow":
        return set()
    return {
        (op, name) for op, name in target.call("unknown_attributes", pairs=[list(pair) for pair in sorted(spelled)])
    }
