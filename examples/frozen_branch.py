"""A module that branches on its input. Run as a script, it traces itself into frozen_branch.onnx."""

from collections import OrderedDict

import torch
from torch import nn


class Gate(nn.Module):
    def forward(self, x):
        return x.tanh() if x.mean() > 0 else x * 2


def build():
    torch.manual_seed(0)
    return nn.Sequential(OrderedDict(pool=nn.AvgPool1d(2), gate=Gate(), head=nn.Linear(8, 4))).eval()


if __name__ == "__main__":
    torch.onnx.export(build(), (torch.ones(1, 2, 16),), "frozen_branch.onnx", input_names=["x"], dynamo=False)
