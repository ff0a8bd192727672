"""Trained models, from the folders that RESNET_18 and MINILM name. They need safetensors and transformers."""

import os

from torch import nn
from torch_miscompiled import with_a_gelu


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.act1, self.act2, self.downsample = nn.ReLU(inplace=True), nn.ReLU(inplace=True), None
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

    def forward(self, x):
        y = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        y += x if self.downsample is None else self.downsample(x)
        return self.act2(y)


def resnet18():
    from safetensors.torch import load_file

    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    model.act1, model.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for number, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        model.add_module(f"layer{number}", nn.Sequential(Residual(before, after), Residual(after, after)))
    model.pool, model.flatten, model.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    model.load_state_dict(load_file(os.path.join(os.environ["RESNET_18"], "model.safetensors")))
    return model.eval()


def miscompiled_resnet18():
    """Planted fault: layer2.0.act1 becomes a GELU."""
    return with_a_gelu(resnet18(), 5)


def minilm():
    from transformers import AutoModel

    return AutoModel.from_pretrained(os.environ["MINILM"]).eval()
