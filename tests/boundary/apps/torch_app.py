"""PyTorch, with no model file. usage: torch_app.py INPUTS.npy [train] [reseed] [more]"""

import sys

import numpy as np
import torch


class Net(torch.nn.Module):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)

    def forward(self, image):
        print("forward")
        return self.norm(self.conv(image))


class Nested(Net):
    def forward(self, image, gain=None):
        return {"scores": self.conv(image) * gain}


torch.manual_seed("reseed" in sys.argv)
model = Net().train("train" in sys.argv)
samples = torch.from_numpy(np.load(sys.argv[1]))
with torch.no_grad():
    for sample in samples:
        print(model(sample[None]).sum().item(), torch.rand(1).item())
    if "more" in sys.argv:
        print(Nested().eval()(samples, gain=torch.ones(1))["scores"].sum().item())
        linear = torch.compile(torch.nn.Sequential(torch.nn.Linear(16, 2)).eval(), backend="eager", fullgraph=True)
        print(linear(samples).sum().item())
        print(torch.jit.script(torch.nn.Linear(16, 2))(samples).sum().item())
