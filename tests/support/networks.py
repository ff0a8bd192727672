"""Small ONNX models, written out or drawn at random."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    """Each node is named n0, n1, ... and its output t0, t1, ... An array among the inputs becomes a weight."""

    def __init__(self, opset=17, **feeds):
        self.opset, self.feeds = opset, feeds
        self.nodes, self.weights = [], []

    def add(self, op, *inputs, outputs=1, domain=None, **attributes):
        index = len(self.nodes)
        names = [each if isinstance(each, str) else f"w{index}_{place}" for place, each in enumerate(inputs)]
        for each, name in zip(inputs, names, strict=True):
            if not isinstance(each, str):
                self.weights.append(numpy_helper.from_array(np.asarray(each), name))
        made = [f"t{index}", *(f"t{index}_{place}" for place in range(1, outputs))]
        self.nodes.append(helper.make_node(op, names, made, name=f"n{index}", domain=domain, **attributes))
        return made[0] if outputs == 1 else made

    def model(self, *outputs, shapes=None, functions=()):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape)
            )
            for name, x in self.feeds.items()
        ]
        graph = helper.make_graph(self.nodes, "network", inputs, [], self.weights)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = helper.make_model(
            graph, ir_version=8 if self.opset < 19 else 10, opset_imports=opsets, functions=functions
        )
        inferred = {each.name: each for each in onnx.shape_inference.infer_shapes(model).graph.value_info}
        for name in outputs or self.nodes[-1].output[:1]:
            model.graph.output.append(inferred.get(name) or helper.make_tensor_value_info(name, 1, None))
        return model

    def save(self, folder, *outputs, **options):
        path = folder / "model.onnx"
        onnx.save(self.model(*outputs, **options), path)
        return path


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def random_network(seed, size=24, dtype=np.float32):
    """A chain with skip connections over 1x8x6x6 tensors. Every node reaches the output."""
    generator = np.random.default_rng(seed)

    def weight(*shape, fan=1):
        return (generator.standard_normal(shape) / np.sqrt(fan)).astype(dtype)

    def positive(*shape):
        return generator.uniform(0.5, 1.5, shape).astype(dtype)

    network = Network(x=weight(1, 8, 6, 6))
    add, tensors = network.add, ["x"]
    layers = [
        lambda x: add("Conv", x, weight(8, 8, 3, 3, fan=48), weight(8), pads=[1] * 4),
        lambda x: add("Conv", x, weight(8, 1, 3, 3, fan=6), pads=[2] * 4, dilations=[2, 2], group=8),
        lambda x: add("MatMul", x, weight(6, 6, fan=6)),
        lambda x: add("BatchNormalization", x, positive(8), weight(8), weight(8), positive(8)),
        lambda x: add("LayerNormalization", x, positive(6), weight(6)),
        lambda x: add("InstanceNormalization", x, positive(8), weight(8)),
        lambda x: add("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda x: add("Transpose", x, perm=[0, 1, 3, 2]),
        lambda x: add("Mul", x, positive(8, 1, 1)),
        lambda x: add("Add", x, weight(8, 1, 1)),
        lambda x: add("Add", x, tensors[generator.integers(len(tensors))]),
        lambda x: add("Mul", x, add("Sigmoid", x)),
        lambda x: add("Add", x, add("Softmax", x, axis=int(generator.integers(1, 4)))),
        lambda x: add(str(generator.choice(["Tanh", "LeakyRelu", "Erf", "Elu", "Softplus", "HardSwish"])), x),
    ]
    while len(network.nodes) < size:
        tensors.append(layers[generator.integers(len(layers))](tensors[-1]))
    return network
