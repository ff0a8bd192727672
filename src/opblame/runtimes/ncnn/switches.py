"""ncnn's switches, and pnnx's."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target

_FLOAT32 = {"use_fp16_packed": False, "use_fp16_storage": False, "use_fp16_arithmetic": False}


def switches(target: Target) -> Iterator[Switch]:
    yield Switch("pass", "packed layouts off", {"use_packing_layout": False})
    yield Switch("pass", "Winograd's method off", {"use_winograd_convolution": False})
    yield Switch("pass", "convolutions by sgemm off", {"use_sgemm_convolution": False})
    yield Switch("pass", "light mode off", {"lightmode": False})
    yield Switch("precision", "float32 weights", {"pnnx.fp16": 0})
    yield Switch("precision", "float16 arithmetic off", {"use_fp16_arithmetic": False})
    yield Switch("precision", "float32 throughout", {**_FLOAT32, "pnnx.fp16": 0})
    yield Switch("threads", "one thread", {"num_threads": 1})
    yield Switch("level", "pnnx's optlevel 1", {"pnnx.optlevel": 1})
