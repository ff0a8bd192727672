"""A real fault of Inductor in torch 2.13: it drops the clone where a graph's input is shifted in place."""

from torch import nn


class Shift(nn.Module):
    def forward(self, x):
        x[1:] = x[:-1].clone()
        return x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = Shift()

    def forward(self, x):
        x = x * 2
        if x.sum() > 1e6:  # The graph breaks here, so x is the next one's input.
            x = x / 2
        return self.shift(x) + 1


def build():
    return Net().eval()
