"""TFLite keeps quantisation on its tensors, and not in ops."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from opblame.boundary.export import dialect
from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.quantization import parameters
from opblame.model.values import Array


class Dialect(dialect.Dialect):
    graph: TfliteGraph

    @property
    def named_outputs(self) -> Mapping[str, str]:
        for signature in self.graph.document.signatures:
            if not signature.subgraph:
                return {key.decode(errors="replace"): name for key, name in signature.outputs.items() if key}
        return super().named_outputs

    def has_levels(self, tensor: str) -> bool:
        return self.graph.tensors[tensor].is_quantized

    def real(self, tensor: str, stored: Array) -> Array:
        if not self.has_levels(tensor):
            return stored
        scale, zero = parameters(self.graph.tensors[tensor], stored.ndim)
        return np.asarray((stored - zero) * scale)

    def stored(self, tensor: str, real: Array) -> Array:
        declared = self.graph.tensors[tensor]
        if not declared.is_quantized:
            return real
        (scale, zero), limits = parameters(declared, real.ndim), np.iinfo(declared.dtype)
        return np.asarray(np.clip(np.rint(real / scale) + zero, limits.min, limits.max), declared.dtype)

    @property
    def is_quantized(self) -> bool:
        return any(tensor.is_quantized for tensor in self.graph.tensors.values())

    @property
    def has_half_weights(self) -> bool:
        return any(tensor.type.endswith("FLOAT16") for tensor in self.graph.tensors.values())
