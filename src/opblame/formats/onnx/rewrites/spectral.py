"""Fourier transforms as products with precomputed matrices."""

from __future__ import annotations

import numpy as np

from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor
from opblame.remedies.rule import Declined, Rank

_LONGEST = 2048


def _transformed(x: Tensor, length: int, *, inverse: bool, onesided: bool) -> Tensor:
    """Along the axis before the last, which holds the real and imaginary parts."""
    size, parts = x.size(-2), x.size(-1)
    if max(size, length) > _LONGEST:
        raise Declined(f"its signal is longer than {_LONGEST}")
    if inverse and onesided:
        raise Declined("it is an inverse real transform")
    spectra = (np.fft.ifft if inverse else np.fft.fft)(np.eye(size), length)[
        :, : length // 2 + 1 if onesided else length
    ]
    responses = np.stack([spectra, 1j * spectra][:parts], axis=1)
    matrix = np.stack([responses.real, responses.imag], axis=-1).reshape(size * parts, -1)
    return x.reshape([-1, size * parts]).MatMul(matrix).reshape([*x.dims[:-2], spectra.shape[1], 2])


@rewrite("fourier-as-matmul", Rank.COSTLY, "DFT STFT", "compute the {op} as a MatMul")
def fourier_as_matmul(op: Op) -> Result:
    x, onesided = op.x, bool(op.get("onesided"))
    if op.type == "DFT":
        axis = op.get("axis", -2) % x.rank
        length = op.get("dft_length") or x.size(axis)
        return _transformed(x.move(axis, -2), length, inverse=bool(op.get("inverse")), onesided=onesided).move(-2, axis)
    x, window, step = x if x.rank == 3 else x.unsqueeze(2), op.optional(2), int(op[1].constant.item())
    length = int(op[3].constant.item()) if op.optional(3) else window.size(0) if window else x.size(1)
    starts = op.builder.count_to((x.dim(1) - length) // step + 1) * step
    frames = x.Gather(starts.unsqueeze(1) + np.arange(length), axis=1)
    return _transformed(frames * window.unsqueeze(1) if window else frames, length, inverse=False, onesided=onesided)
