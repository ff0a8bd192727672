"""Models that PyTorch's exporters get right or wrong. Run by PyTorch 2, it exports them.

usage: torch_exported.py FOLDER MODEL-EXPORTER...
"""

import collections
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

# Names go by place, and the model returns its value first.
NAMINGS = {
    "named": {"output_names": ["value", "key"]},
    "outputs": {"output_names": ["key", "value"]},
    "inputs": {"input_names": ["right", "left"]},
}


class Around(nn.Module):
    """Sound layers on both sides of the one in question."""

    def __init__(self, middle):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8))
        self.body = nn.Sequential(nn.Conv2d(8, 8, 1), middle, nn.Conv2d(8, 8, 3), nn.ReLU())
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        return self.head(self.body(self.stem(x)).mean((2, 3)))


class Branch(nn.Module):
    def __init__(self):
        super().__init__()
        self.calm, self.loud = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        return self.loud(x) if x.abs().mean() > 1 else self.calm(x)


class Checked(nn.Module):
    """Python reads a value, and nothing depends on it."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        assert x.isfinite().all()
        return self.second(self.first(x))


class Peak(nn.Module):
    def forward(self, x):
        return x / x.abs().max().item()


class Width(nn.Module):
    def forward(self, x):
        return torch.tanh(x * (4 / int(x.shape[-1])))


class ThroughView(nn.Module):
    def forward(self, x):
        y = x + 1
        y.view(-1).mul_(2)
        return y


class ThroughData(nn.Module):
    def forward(self, x):
        y = x + 1
        y.data[:, :4] = 0
        return y


class Bottleneck(nn.Module):
    def __init__(self, given, width, stride):
        super().__init__()
        self.path = nn.Sequential(
            *normed(given, width, 1), nn.ReLU(True), *normed(width, width, 3, stride), nn.ReLU(True)
        )
        self.widen = nn.Sequential(*normed(width, 4 * width, 1))
        self.skip = nn.Sequential(*normed(given, 4 * width, 1, stride)) if given != 4 * width else nn.Identity()

    def forward(self, x):
        y = self.widen(self.path(x))
        y += self.skip(x)
        return torch.relu(y)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(100, 32), nn.Embedding(64, 32)
        self.layers = nn.ModuleList(Layer() for _ in range(2))
        self.head = nn.Linear(32, 100)

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        for layer in self.layers:
            x = layer(x, mask[:, None, None].bool())
        logits = self.head(x)
        return logits, logits.argmax(-1)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.heads, self.join = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.feed = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Dropout(), nn.Linear(64, 32))

    def forward(self, x, mask):
        q, k, v = self.heads(self.norm(x)).reshape(x.shape[0], -1, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.join(nn.functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
        return x + self.feed(x)


Heads = collections.namedtuple("Heads", ["value", "key"])


class Named(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def forward(self, left, right):
        return self.kind(value=left - right, key=left.tanh() * right)


def normed(given, width, size, stride=1):
    return nn.Conv2d(given, width, size, stride, size // 2, bias=False), nn.BatchNorm2d(width)


def settled(model, seed=0):
    """The same weights in every process, and batch norms that have seen data."""
    random = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                drawn = torch.randn(tensor.shape, generator=random)
                is_scale = tensor.ndim == 1 and name.endswith(("weight", "var"))
                spread = tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.1
                tensor.copy_(drawn * spread + is_scale)
    return model.eval()


def plain():
    return settled(Around(nn.SiLU()))


def retrained():
    model = plain()
    model.body[2].weight.data[0] *= -1
    return model


def checked():
    return settled(Around(Checked()))


def rechecked():
    model = checked()
    model.body[1].second.weight.data[0] *= -1
    return model


def dropping():
    return settled(Around(nn.Dropout(0.3)))


def branch():
    return settled(Around(Branch()))


def peak():
    return settled(Around(Peak()))


def width():
    return settled(Around(Width()))


def view():
    return settled(Around(ThroughView()))


def data():
    return settled(Around(ThroughData()))


def keyed():
    return Named(dict).eval()


def fielded():
    return Named(Heads).eval()


def encoder():
    return settled(Encoder())


def resnet50():
    layers, given = [*normed(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(given, 64 << stage, 2 if stage and not block else 1))
            given = 256 << stage
    return settled(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(given, 1000)))


def export(name, exporter, folder):
    """`exporter` is "traced" or "dynamo", or the first with a twist: "training", "half" or one of NAMINGS."""
    random, model = np.random.default_rng(0), globals()[name]()
    feeds = {"x": random.standard_normal((2, 3, 64, 64) if name == "resnet50" else (2, 3, 10, 12), np.float32)}
    free = {"x": {0: "batch", 2: "height", 3: "width"}}
    if name == "encoder":
        feeds = {"ids": random.integers(0, 100, (2, 12)), "mask": (np.arange(12) < [[12], [9]]).astype(np.int64)}
        free = {key: {0: "batch", 1: "length"} for key in feeds}
    if exporter in NAMINGS:
        feeds, free = {key: random.standard_normal((2, 8), np.float32) for key in ("left", "right")}, None
    np.savez(folder / f"{name}.npz", **feeds)
    given, options = tuple(map(torch.from_numpy, feeds.values())), {"dynamo": False, "dynamic_axes": free}
    options |= {"input_names": list(feeds), **NAMINGS.get(exporter, {})}
    if exporter == "dynamo":
        options |= {"dynamo": True, "dynamic_axes": None, "dynamic_shapes": tuple(free.values()), "verbose": False}
    elif exporter == "training":
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        if name == "dropping":
            model.train().stem.eval()
            options["training"] = torch.onnx.TrainingMode.PRESERVE
    elif exporter == "half":
        model, given = model.half(), tuple(each.half() for each in given)
    torch.onnx.export(model, given, str(folder / f"{name}-{exporter}.onnx"), **options)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in sys.argv[2:]:
        export(*each.split("-"), Path(sys.argv[1]))
