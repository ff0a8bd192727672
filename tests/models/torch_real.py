"""Calls that real releases get wrong, or whose meaning changed between them. Nothing is planted."""

import torch
from torch import nn
from torch.nn import functional as F


class Call(nn.Module):
    def __init__(self, function):
        super(Call, self).__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def between_layers(function, view=lambda x: x * 2):
    return nn.Sequential(nn.Conv2d(4, 16, 3), Call(view), Call(function), nn.Tanh()).eval()


def resized_to_one_pixel():
    """1.0 takes the corner for the centre."""
    return between_layers(lambda x: F.interpolate(x, (1, 1), mode="bilinear", align_corners=False))


def pooled_past_the_edge():
    """1.0 keeps a window that starts beyond the input."""
    return between_layers(lambda x: F.max_pool2d(x, 1, 3, ceil_mode=True))


def median_of_a_broadcast():
    """2.13 takes a stride of 0 for 1, and so reads past the input's end. 1.0 is right."""
    return between_layers(lambda x: x.median(1)[0], view=lambda x: x[:, :1].expand_as(x))


def resized_by_a_fraction():
    return between_layers(lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=False))


def resized_and_sampled():
    return nn.Sequential(Call(lambda x: F.grid_sample(F.interpolate(x, None, 1.7, "bilinear", False), x[..., :2])))


def sampled_with_default_corners():
    return between_layers(lambda x: F.grid_sample(x, torch.tanh(x[:, :2]).permute(0, 2, 3, 1)))
