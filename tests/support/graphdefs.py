"""Small GraphDefs, built without TensorFlow."""

import contextlib
from dataclasses import dataclass

import numpy as np
from support.judging import Nobody

from opblame.formats.graphdef.attributes import set_attribute
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.protos import GraphDef
from opblame.formats.graphdef.tensors import code_of, from_array, placeholder
from opblame.judge.replay import Replay
from opblame.remedies.rule import Declined, Site, rule_named, rules_for


@dataclass
class Fed:
    """An input, where a bare array would be a constant."""

    array: np.ndarray


class Net:
    """`T` is float32 unless it is given; None leaves it out. With `dynamic`, no input's size is fixed."""

    def __init__(self, dynamic=False):
        self.proto, self.feeds, self.dynamic = GraphDef(), {}, dynamic
        self.proto.versions.producer = 26

    def tensor(self, value):
        """From a name, an input, a constant, or (op, its input, its attributes)."""
        if isinstance(value, str):
            return value
        if isinstance(value, tuple):
            op, operand, attributes = value
            return self.add(op, operand, **attributes)
        name = f"t{len(self.proto.node)}"
        if isinstance(value, Fed):
            self.feeds[name] = array = value.array
            shape = (None,) * array.ndim if self.dynamic else array.shape
            self.proto.node.append(placeholder(name, code_of(array.dtype), shape))
            return name
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic):
            array = array.astype({"i": np.int32, "f": np.float32}.get(array.dtype.kind, array.dtype))
        node = self.proto.node.add(name=name, op="Const")
        node.attr["value"].tensor.CopyFrom(from_array(array))
        set_attribute(node, "dtype", array.dtype)
        return name

    def add(self, op, *inputs, name=None, **attributes):
        names = [self.tensor(each) for each in inputs]
        node = self.proto.node.add(name=name or f"n{len(self.proto.node)}", op=op, input=names)
        for key, value in {"T": np.float32, **attributes}.items():
            if value is not None:
                set_attribute(node, key, value)
        return node.name

    def graph(self, *outputs):
        return GraphDefGraph.from_proto(self.proto, outputs or [self.proto.node[-1].name])

    def save(self, path):
        path.write_bytes(self.proto.SerializeToString())
        return path


def replayed(graph, feeds, observed=None):
    """The steps of a replay that borrows nothing."""
    replay = Replay(Nobody())
    steps = list(replay.sweep(graph, feeds, observed))
    assert not replay.loans, [loan.reason for loan in replay.loans.values()]
    return steps


def true_outputs(graph, feeds):
    values = {name: value for step in replayed(graph, feeds) for name, value in step.values.items()}
    return [values[name].wide if name in values else graph.constants[name] for name in graph.outputs]


def graphdef_example():
    """A graph, its feeds and its exact outputs."""
    net, x, w = Net(), np.arange(-3, 3, dtype=np.float32).reshape(2, 3), np.ones((3, 400), np.float32)
    net.add("Relu", net.add("MatMul", Fed(x), w, name="scope/product"), name="y")
    return net.graph("y", "scope/product"), net.feeds, {"y": np.maximum(x @ w, 0), "scope/product": x @ w}


def rewrites_of(graph, feeds, nodes=None):
    """Each rule's name with each of its candidates."""
    values = {name: value.stored() for step in replayed(graph, feeds) for name, value in step.values.items()} | feeds
    site = Site(graph, nodes or graph.nodes, {name: (x.dtype, x.shape) for name, x in values.items()}, values.get)
    for rule in rules_for("graphdef"):
        with contextlib.suppress(Declined):
            yield from ((rule.name, candidate) for candidate in rule.propose(site))


def lowered_dilation(seed, op="Conv2D", dynamic=False):
    """A dilated convolution as tf.nn.convolution writes it."""
    generator, net = np.random.default_rng(seed), Net(dynamic)
    sizes, rates, kernel = generator.integers([[9], [2], [1]], [[14], [4], [4]], (3, 2))
    total = (kernel - 1) * rates * generator.integers(2)
    pads = np.stack([total // 2, total - total // 2], 1) + generator.integers(3, size=(2, 2)) * (seed % 3 == 2)
    crops = np.stack([[seed % 5 == 4, 0], -(sizes + pads.sum(1)) % rates], 1)
    pads[:, 1] += crops[:, 1]
    edges = [Fed(each.astype(np.int32)) if dynamic else each.tolist() for each in (pads, crops)]
    x, filters = (generator.normal(size=shape).astype(np.float32) for shape in ((2, *sizes, 3), (*kernel, 3, 2)))
    folded = net.add("SpaceToBatchND", Fed(x), rates.tolist(), edges[0])
    convolved = net.add(op, folded, filters, strides=[1] * 4, padding="VALID")
    net.add("BatchToSpaceND", convolved, rates.tolist(), edges[1])
    return net.graph(), net.feeds


def without_space_to_batch(graph, *, channels_first=False):
    """Native dilated convolutions where they are safe, and Pad, Reshape and Transpose elsewhere."""
    for name, choice in (("native-dilation", int(channels_first)), ("space-to-batch-by-reshaping", 0)):
        if found := list(rule_named("graphdef", name).propose(Site(graph, graph.nodes))):
            graph = found[choice].graph
    return graph
