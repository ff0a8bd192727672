"""Real architectures for the GPU tests, with seeded weights. They need torchvision and transformers."""

import torch
from torch import nn


def resnet50():
    import torchvision

    model = torchvision.models.resnet50()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(module.bn3.weight, 0.2)  # as after training; at 1 the network is chaotic
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))  # gives the batch norms statistics that fit
    return model.eval()


def bert():
    import transformers

    return transformers.BertModel(transformers.BertConfig(num_hidden_layers=4, vocab_size=1000)).eval()


class Planted(nn.Conv2d):
    """Planted fault: on CUDA the last row is 2% too large."""

    def forward(self, x):
        y = super().forward(x)
        if y.is_cuda:
            y[:, :, -1] *= 1.02
        return y


def planted_resnet50():
    model = resnet50()
    model.layer3[2].conv2.__class__ = Planted
    return model
