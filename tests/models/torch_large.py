"""Real architectures for the GPU tests, with seeded weights. They need torchvision and transformers."""

import torch
from torch import nn


def _calibrated(name):
    import torchvision

    model = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(module.bn3.weight, 0.2)  # as after training; at 1 the network is chaotic
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))  # gives the batch norms statistics that fit
    return model.eval()


def resnet50():
    return _calibrated("resnet50")


def mobilenet():
    return _calibrated("mobilenet_v3_large")


class Narrowed(nn.Module):
    def __init__(self, model, dtype):
        super().__init__()
        self.model, self.dtype = model.to(dtype, memory_format=torch.channels_last), dtype

    def forward(self, x):
        return self.model(x.to(self.dtype)).float()


def resnet50_in_float16():
    """cuDNN picks its fastest algorithms, which need not be its most accurate."""
    torch.backends.cudnn.benchmark = True
    return Narrowed(resnet50(), torch.float16).eval()


def resnet50_in_bfloat16():
    return Narrowed(resnet50(), torch.bfloat16).eval()


def bert_in_tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    return bert()


def bert_in_float16():
    return bert().half()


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


class Autocast(torch.nn.Module):
    def __init__(self, net):
        super(Autocast, self).__init__()
        self.net = net

    def forward(self, x):
        with torch.autocast("cuda", torch.float16):
            return self.net(x)


def efficientnet_under_autocast():
    """Freshly drawn, its activations shrink layer by layer until float16 cannot hold them."""
    import torchvision

    return Autocast(torchvision.models.efficientnet_b0()).eval()


def miscompiled_resnet18():
    import torchvision
    from torch_miscompiled import with_a_gelu

    return with_a_gelu(torchvision.models.resnet18().eval(), 5)
