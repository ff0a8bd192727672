"""A stand-in for a compiler's bug: a back end that turns one ReLU into a GELU."""

import torch
from torch import nn


def with_a_gelu(model, place):
    def backend(module, inputs):
        relus = [node for node in module.graph.nodes if "relu" in str(node.target).lower()]
        if len(relus) > place:
            node = relus[place]
            node.op, node.target, node.args, node.kwargs = "call_function", nn.functional.gelu, node.args[:1], {}
        module.recompile()
        return module

    return torch.compile(model, backend=backend)


def convolutions():
    layers = [layer for _ in range(3) for layer in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())]
    return with_a_gelu(nn.Sequential(*layers).eval(), 1)
