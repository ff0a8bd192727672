"""Well-known ways to turn 8-bit pixels into a model's input: (pixel - mean) / deviation, for each channel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from opblame.model.values import Array


@dataclass(frozen=True)
class Normalization:
    """A recipe. `factor` scales the pixels first: 255 where a division by 255 is forgotten, 1/255 if done twice."""

    name: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    factor: float = 1.0
    backwards: bool = False

    def arrays(self, channels: int) -> tuple[Array, Array]:
        step = -1 if self.backwards else 1
        mean, deviation = (np.resize(part[::step], channels) / self.factor for part in (self.mean, self.deviation))
        return mean, deviation

    @property
    def is_uniform(self) -> bool:
        return len(self.mean) == 1

    def __str__(self) -> str:
        pixels = {1.0: "", 255.0: ", on pixels that are 255 times too large"}.get(self.factor, ", on pixels / 255")
        return self.name + (" with the constants in reverse order" if self.backwards else "") + pixels


def _of_unit_range(name: str, mean: tuple[float, ...], deviation: tuple[float, ...]) -> Normalization:
    spelled = f"{name}'s mean {list(mean)} and deviation {list(deviation)}"
    return Normalization(spelled, tuple(255 * value for value in mean), tuple(255 * value for value in deviation))


PLAIN = (Normalization("pixels from 0 to 1", (0,), (255,)), Normalization("pixels from 0 to 255", (0,), (1,)))
CENTRED = (
    _of_unit_range("ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    Normalization("the range -1 to 1 (mean and deviation 0.5, as in Inception and MobileNet)", (127.5,), (127.5,)),
    Normalization("Caffe's ImageNet mean pixel [123.68, 116.779, 103.939]", (123.68, 116.779, 103.939), (1,)),
    Normalization("Caffe's mean pixel [123, 117, 104]", (123, 117, 104), (1,)),
    Normalization("Detectron's mean pixel [123.675, 116.28, 103.53]", (123.675, 116.28, 103.53), (1,)),
    _of_unit_range("CLIP", (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    _of_unit_range("CIFAR-10", (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
    _of_unit_range("CIFAR-10", (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    _of_unit_range("MNIST", (0.1307,), (0.3081,)),
    Normalization("the range -0.5 to 0.5", (127.5,), (255,)),
    Normalization("signed bytes (pixel - 128)", (128,), (1,)),
    Normalization("(pixel - 127.5) / 128", (127.5,), (128,)),
    Normalization("(pixel - 128) / 128", (128,), (128,)),
    Normalization("(pixel - 127) / 128", (127,), (128,)),
)


@cache
def recipes(channels: int) -> list[Normalization]:
    """The likelier first."""
    centred = [recipe for recipe in CENTRED if recipe.is_uniform or channels == 3]
    centred += [replace(recipe, backwards=True) for recipe in centred if not recipe.is_uniform]
    return [*PLAIN, *centred, *(replace(recipe, factor=factor) for factor in (255.0, 1 / 255) for recipe in centred)]
