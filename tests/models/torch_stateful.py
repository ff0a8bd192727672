"""A recurrent cell. Run as a script, it exports itself into a folder: rightly, and with faults of the export."""

import sys

import torch


class Cell(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.mix = torch.nn.Linear(8, 8)
        self.eval()

    def forward(self, x, h, c):
        c = 0.5 * c + self.mix(x + h)
        return c * 2, c.tanh(), c


class Counting(Cell):
    def forward(self, x, h, c, offset):
        return super().forward(x + int(offset), h, c)


if __name__ == "__main__":
    state = tuple(torch.ones(1, 8) for _ in range(3))
    for name, model, more, outputs in (
        ("right", Cell(), (), ["y", "hn", "cn"]),
        ("swapped", Cell(), (), ["y", "cn", "hn"]),
        ("dropped", Counting(), (torch.tensor(0),), ["y", "hn", "cn"]),
    ):
        names = {"input_names": ["x", "h", "c", "offset"][: 3 + len(more)], "output_names": outputs}
        torch.onnx.export(model, state + more, "%s/%s.onnx" % (sys.argv[1], name), dynamo=False, **names)
