"""Models with a planted fault. Each takes float32[2,4,9,10]. No release of PyTorch has these faults."""

import ctypes
import os

import torch
from torch import nn
from torch.nn import functional as F
from torch_healthy import Lambda, small


def plant(owner, name, spoil):
    """Spoils a function of torch itself, for float32 inputs."""
    right = getattr(owner, name)

    def wrong(x, *args, **kwargs):
        result = right(x, *args, **kwargs)
        return spoil(result, x) if x.dtype == torch.float32 else result

    wrong.__module__ = "torch.nn.functional"
    setattr(owner, name, wrong)


def around(middle):
    return nn.Sequential(small(), middle, small()).eval()


def by_type():
    return around(Lambda(lambda self, x: x.tanh() * 1.01 if x.dtype == torch.float32 else x.tanh()))


def by_type_in_a_block():
    return around(Lambda(lambda self, x: self.inner(x) * (1.1 if x.dtype == torch.float32 else 1), inner=nn.Tanh()))


def unwritten():
    def forward(self, x):
        y = torch.empty_like(x)
        rows = 9 if x.dtype == torch.float64 else x.shape[2] - 1
        y[:, :, :rows] = x[:, :, :rows]
        return y

    return around(Lambda(forward))


def between_modules():
    """The function is wrong on a transposed input only."""
    plant(F, "softsign", lambda y, x: y if x.is_contiguous() else y * 0.9)
    return around(Lambda(lambda self, x: F.softsign(self.inner(x).transpose(2, 3)).transpose(2, 3), inner=nn.Tanh()))


def in_every_type():
    """The float64 twin shares this fault."""
    right = F.hardtanh
    F.hardtanh = lambda x, *args: right(x, -0.9, 0.9)
    F.hardtanh.__module__ = "torch.nn.functional"
    return around(nn.Hardtanh())


def refusing():
    def refuse(y, x):
        if len(x) > 1:
            raise RuntimeError("planted: no kernel for a batch")
        return y

    plant(F, "elu", refuse)
    return around(nn.ELU())


def crashing():
    plant(F, "selu", lambda y, x: ctypes.string_at(0))
    return around(nn.SELU())


def training():
    return around(nn.Dropout()).train()


def other_weights():
    model = small()
    model[2].bias.data += float(os.environ.get("PLANTED_BIAS", 0))
    return model


def overflowing():
    """Not a fault of the runtime: the squares pass float16's range inside one module."""
    normalise = Lambda(lambda self, x: x / (x * x).mean(-1, keepdim=True).sqrt())
    return nn.Sequential(Lambda(lambda self, x: (x * 300).half()), normalise, nn.Tanh()).eval()


def lazy():
    return nn.LazyLinear(3)
