"""Models for ExecuTorch. Run as a script, it writes the program of `keyed` as a .pt2 and a .pte file into a folder."""

import sys

import torch
from torch import nn


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(inplace=True)
        self.squash, self.last = nn.Sigmoid(), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        y = self.act(self.conv(x))
        y += x
        return self.last(self.squash(y))


def healthy():
    """XNNPACK has no cumulative sum."""
    return nn.Sequential(Gate(), Summing()).eval()


class Summing(nn.Module):
    def forward(self, x):
        return x.cumsum(-1)


class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = Gate()

    def forward(self, x):
        y = self.gate(x)
        return {"scores": y, "doubled": 2 * y}


def keyed():
    torch.manual_seed(0)
    return Keyed().eval()


def retrained():
    torch.manual_seed(1)
    return Keyed().eval()


class Unusual(nn.Module):
    def forward(self, x):
        return torch.lgamma(x.abs() + 1)


def unsupported():
    return nn.Sequential(nn.ReLU(), Unusual(), nn.Tanh()).eval()


def planted():
    """Planted fault: inside the delegate a sigmoid becomes a hard swish. It stays in the process."""
    from executorch.backends.xnnpack.operators import op_sigmoid
    from executorch.backends.xnnpack.serialization.xnnpack_graph_schema import XNNHardswish

    op_sigmoid.XNNSigmoid = XNNHardswish
    return healthy()


if __name__ == "__main__":
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(keyed(), (torch.randn(2, 4, 9, 10),))
    torch.export.save(program, sys.argv[1] + "/keyed.pt2")
    with open(sys.argv[1] + "/keyed.pte", "wb") as file:
        file.write(to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch().buffer)
