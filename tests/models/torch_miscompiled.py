"""Planted faults that stand in for a compiler's bugs: back ends that each change one op."""

import operator

import torch
from torch import nn
from torch.nn import functional as F


def changing(chosen, change, then="eager"):
    """A back end that changes the nodes that `chosen` takes from the graph's, and hands the graph to another."""

    def planted(module, inputs):
        for node in chosen([node for node in module.graph.nodes if node.op.startswith("call")]):
            change(node)
        module.recompile()
        return torch._dynamo.lookup_backend(then)(module, inputs)

    return planted


def calls(word, nodes):
    return [node for node in nodes if word in str(node.target).lower()]


def inside(path, nodes):
    def spelled(node):
        stack = [name for name, _ in node.meta.get("nn_module_stack", {}).values()]
        return "".join(stack[-1:]).replace("[", ".").replace("]", "")

    return [node for node in nodes if spelled(node).endswith(path)]


def to_gelu(node):
    node.op, node.target, node.args, node.kwargs = "call_function", F.gelu, node.args[:1], {}


def to_subtraction(node):
    node.target = operator.sub


def nth(word, place, change=to_gelu, then="eager"):
    return changing(lambda nodes: calls(word, nodes)[place : place + 1], change, then)


def with_a_gelu(model, place, then="eager", **keywords):
    return torch.compile(model, backend=nth("relu", place, then=then), **keywords)


def stack():
    return nn.Sequential(*[layer for _ in range(3) for layer in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())]).eval()


def convolutions():
    return with_a_gelu(stack(), 1)


def first_of_its_kind():
    """Any ReLU that is compiled alone is the first."""
    return with_a_gelu(stack(), 0)


def in_one_graph():
    return with_a_gelu(stack(), 1, fullgraph=True)


def fused():
    def after_a_tanh(nodes):
        return [node for node in calls("relu", nodes) if calls("tanh", node.all_input_nodes)]

    model = stack()
    model.insert(3, nn.Tanh())
    return torch.compile(model, backend=changing(after_a_tanh, to_gelu))


def refusing():
    def refuse(node):
        raise NotImplementedError("this planted back end has no lowering for softplus")

    model = stack()
    model.insert(3, nn.Softplus())
    return torch.compile(model, backend=changing(lambda nodes: calls("softplus", nodes), refuse))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.act(self.conv(x))
        y[:, 0].mul_(2)
        y += x
        return y


def _blocks():
    return nn.Sequential(Block(), Block(), Block()).eval()


def one_block_wrapped():
    model = _blocks()
    model[1] = with_a_gelu(model[1], 0)
    return model


def one_block_in_place():
    model = _blocks()
    model[1].compile(backend=nth("relu", 0))
    return model


def one_forward():
    model = _blocks()
    model[1].forward = with_a_gelu(model[1].forward, 0)
    return model


def healthy_blocks():
    return _blocks()


def never_compiled():
    model = _blocks()
    model.forward = torch.compiler.disable(model.forward)
    return model


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate, self.up = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)
        self.act, self.down = nn.SiLU(), nn.Linear(2 * width, width)

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.attention = nn.RMSNorm(width), Attention(width, 4)
        self.norm2, self.mlp = nn.RMSNorm(width), Gated(width)

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Decoder(nn.Module):
    def __init__(self, words=100, width=64):
        super().__init__()
        self.embed, self.layers = nn.Embedding(words, width), nn.ModuleList([Layer(width), Layer(width)])
        self.norm, self.head = nn.RMSNorm(width), nn.Linear(width, words)
        nn.init.normal_(self.embed.weight, std=0.1)

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(self.norm(x))


def decoder():
    return Decoder().to(torch.bfloat16).eval()


def decoder_with_a_gelu():
    return torch.compile(decoder(), backend=nth("silu", 1))


def decoder_with_a_subtraction():
    return torch.compile(decoder(), backend=nth("function add", 2, to_subtraction))


def decoder_by_name():
    """No cut has the modules' names, so only the model's own code shows this one."""
    return torch.compile(
        decoder(), backend=changing(lambda nodes: inside("layers.0.mlp.act", calls("silu", nodes)), to_gelu)
    )
