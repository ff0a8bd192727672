"""Healthy models that do what tracing finds hard. Each takes float32[2,4,9,10], on any release of PyTorch."""

import numpy as np
import torch
from torch import cat, nn
from torch.nn import functional as F

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])
OFFSETS = torch.from_numpy(np.linspace(0, 1, 10).astype("float32"))


class Lambda(nn.Module):
    def __init__(self, function, **children):
        super(Lambda, self).__init__()
        self.function = function
        for name in sorted(children):
            self.add_module(name, children[name])

    def forward(self, x):
        return self.function(self, x)


def each_of(layers):
    """Every layer on the one input."""
    model = Lambda(lambda self, x: [layer(x) for layer in self.layers], layers=nn.ModuleList(layers))
    rng = np.random.RandomState(0)
    for _, tensor in sorted(model.state_dict().items()):
        if tensor.dim() == 1 and tensor.dtype == torch.float32:
            tensor.copy_(torch.from_numpy(rng.uniform(0.5, 1.5, len(tensor)).astype("float32")))
    return model.eval()


def functions(*several):
    return [Lambda(lambda self, x, function=function: function(x)) for function in several]


def layers():
    found = [
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
        nn.Conv2d(4, 4, 5, padding=2, groups=4, bias=False),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        nn.ConvTranspose2d(4, 2, (2, 3), (3, 1), dilation=(1, 2)),
        nn.Linear(10, 3),
        nn.BatchNorm2d(4),
        nn.InstanceNorm2d(4, affine=True),
        nn.GroupNorm(2, 4),
        nn.LayerNorm([9, 10]),
        nn.LocalResponseNorm(3),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.MaxPool2d(2, 1, dilation=2),
        nn.MaxPool2d(2, return_indices=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.LPPool2d(2, 2),
        nn.AdaptiveAvgPool2d((4, 3)),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveMaxPool2d((2, 7)),
        nn.Upsample(scale_factor=2),
        nn.Upsample(size=(13, 7)),
        nn.Upsample(size=(13, 7), mode="bilinear", align_corners=False),
        nn.Upsample(scale_factor=3, mode="bilinear", align_corners=True),
        nn.PixelShuffle(2),
        nn.ReflectionPad2d((1, 2, 0, 3)),
        nn.ReplicationPad2d(2),
        nn.ConstantPad2d((1, -1, 2, 0), 0.3),
        nn.Unfold((2, 3), (2, 1), (1, 0), (1, 2)),
        nn.GLU(1),
        nn.Softmax(1),
        nn.LogSoftmax(-1),
        nn.PReLU(4),
        nn.Threshold(0.25, -1),
        nn.Dropout(),
    ]
    names = "ReLU ReLU6 ELU SELU CELU LeakyReLU Sigmoid Tanh Softplus Softsign Hardtanh LogSigmoid Tanhshrink"
    names += " GELU SiLU Mish Hardswish Hardsigmoid Flatten Identity"
    found += [getattr(nn, name)() for name in names.split() if hasattr(nn, name)]
    if RELEASE >= (1, 12):
        found += [nn.Conv2d(4, 2, (2, 4), padding="same"), nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular")]
        found += functions(
            lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
            lambda x: F.interpolate(x, scale_factor=1.7),
            lambda x: F.interpolate(x, (4, 17), mode="bicubic"),
            lambda x: F.interpolate(x, (4, 5), mode="bicubic", antialias=True),
            lambda x: F.interpolate(x, (4, 15), mode="bilinear", antialias=True),
            lambda x: F.interpolate(x, (5, 15), mode="nearest-exact"),
            lambda x: F.interpolate(x, (4, 4), mode="area"),
        )
    return each_of(found)


def tensor_functions():
    found = functions(
        lambda x: (1 - x) * 0.1 + x / 3 - 2 / (x.abs() + 1) + x**2 + (x * x + 1).rsqrt(),
        lambda x: cat([x[:, 1:3], -x[:, :1, ..., None].squeeze(-1)], 1).permute(0, 2, 3, 1).reshape(2, -1),
        lambda x: torch.stack(x.chunk(3, 2), 0).sum((0, 2)) + x.mean() + x.var(2).mean(1, keepdim=True),
        lambda x: torch.matmul(x, x.transpose(2, 3)).softmax(-1),
        lambda x: torch.einsum("nchw,ndhw->ncd", [x, x]),
        lambda x: [x.max(1), x.topk(3), x.argmax(2), x.sort(1), x.cumsum(3), x.std(1), F.normalize(x)],
        lambda x: torch.where(x > 0.1, x, x.exp()).masked_fill(x < -1, 0.5).clamp(-0.7, 0.7),
        lambda x: x[:, [2, 0]].flip([3]).repeat(1, 2, 1, 1) + OFFSETS + torch.arange(10).float().to(x.device),
        lambda x: x * torch.FloatTensor([2.0]) + torch.tensor([x[0, 0, 0, 0] * 0 + 1, x[0, 0, 0, 1] * 0]).sum(),
        lambda x: x / x.abs().max().item(),
        lambda x: torch.from_numpy(np.tanh(x.numpy())),
        lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh()),
        lambda x: [x % 0.75, x.fmod(-0.5), (x * 9).long().abs() % 4],
        lambda x: torch.atan2(x, x + 3).lgamma(),
        lambda x: (x * 3).long().float().t() if x.dim() == 2 else x.split(4, 2),
    )
    if RELEASE >= (2, 4):
        found += functions(
            lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
            lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :9] > -1),
            lambda x: torch.fft.irfft(torch.fft.rfft(x) * 0.5).mT,
            lambda x: F.rms_norm(x, [10]).bfloat16().sigmoid().half().sum(1),
        )
    return each_of(found)


def writes():
    def forward(self, x):
        y = self.conv(x)
        early, left = y.sigmoid(), y[:, :2]
        y = self.relu(y)
        y += x
        left.mul_(2)
        y[:, 3] = early[:, 0]
        self.relu(early.sub_(0.5))
        canvas = torch.empty_like(y)
        canvas[:, :2], canvas[:, 2:] = left, y.data[:, 2:]
        self.count += 1
        return {"twice": self.conv(y) * self.count, "nested": (left, [early, canvas])}

    model = Lambda(forward, conv=nn.Conv2d(4, 4, 3, padding=1), relu=nn.ReLU(inplace=True))
    model.register_buffer("count", torch.ones(1))
    return model.eval()


def sequences():
    found = [
        nn.LSTM(10, 5, 2, bidirectional=True, batch_first=True),
        nn.GRU(10, 5, bias=False),
        nn.RNN(10, 5, nonlinearity="relu"),
        nn.utils.weight_norm(nn.Conv1d(36, 3, 3)),
        Lambda(lambda self, x: self.table((x > 0).long()), table=nn.Embedding(2, 3)),
    ]
    if RELEASE >= (1, 12):
        found.append(nn.TransformerEncoderLayer(10, 2, 16, batch_first=True))
        attention = nn.MultiheadAttention(10, 2)
        found.append(Lambda(lambda self, x: self.attention(x, x, x), attention=attention))
    return Lambda(lambda self, x: self.all(x.view(2, 36, 10)), all=each_of(found)).eval()


def mixed_precision():
    def forward(self, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = self.block(x)
            return torch.matmul(y, x.transpose(2, 3)).softmax(-1)

    return Lambda(forward, block=small()).eval()


def quantised():
    from torch.ao import quantization

    block = nn.Sequential(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(96, 5))
    model = quantization.QuantWrapper(quantization.fuse_modules(block.eval(), ["0", "1"])).eval()
    model.qconfig = quantization.get_default_qconfig("fbgemm")
    quantization.prepare(model, inplace=True)(torch.randn(16, 4, 9, 10))
    return quantization.convert(model)


class Residual(nn.Module):
    def __init__(self):
        super(Residual, self).__init__()
        self.conv, self.norm, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.relu(self.norm(self.conv(x)))
        y += x
        return self.relu(y)


def small():
    return nn.Sequential(Residual(), Residual(), nn.Linear(10, 10)).eval()


def scaling():
    return Lambda(lambda self, x: self.relu(x * 2), relu=nn.ReLU())
