"""Fourier transforms. Every element's error is a share of its whole signal's energy."""

from __future__ import annotations

import math

import numpy as np

from opblame.judge.kernels.call import Call, kernel, spread
from opblame.judge.thresholds import FORGIVEN, SINGLE
from opblame.model.values import Array, Value


def _transform(call: Call, x: Value, axis: int, length: int, *, inverse: bool, onesided: bool) -> Value:
    signal = x.wide[..., 0] + 1j * x.wide[..., 1] if x.shape[-1] == 2 else x.wide[..., 0]
    result: Array
    if inverse and onesided:
        result = np.fft.irfft(signal, length, axis)[..., None]
    else:
        whole = (np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
        whole = np.take(whole, np.arange(length // 2 + 1), axis) if onesided else whole
        result = np.stack([whole.real, whole.imag], axis=-1)
    if not call.bounded:
        return Value(result, x.dtype)
    # Float32 angles lose accuracy in proportion to the length.
    slack = min(SINGLE * (16 + 2 * length), FORGIVEN) + call.slack(x.dtype, 0, math.log2(length + 1) / 8)
    read = np.take(spread(x, slack), np.arange(min(length, x.shape[axis])), axis)
    energy = np.sqrt(np.square(read).sum(axis=(axis, -1), keepdims=True))
    return call.rounded(result, x.dtype, energy / (length if inverse else 1) + 32 * SINGLE * np.abs(result))


@kernel("DFT")
def dft(call: Call) -> Value:
    x, inverse, onesided = call[0], bool(call.get("inverse")), bool(call.get("onesided"))
    axis = (call.integers(2, "axis") or [-2 if call.opset >= 20 else 1])[0] % x.array.ndim
    (length,) = call.integers(1, "dft_length") or [2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]]
    return _transform(call, x, axis, length, inverse=inverse, onesided=onesided)


@kernel("STFT")
def stft(call: Call) -> Value:
    op, window = call.calculator.op, call.optional(2)
    x = call[0] if call[0].array.ndim == 3 else op("Unsqueeze", call[0], [2])
    (length,) = call.integers(3, "frame_length") or [x.shape[1] if window is None else window.shape[0]]
    starts = np.arange(0, x.shape[1] - length + 1, call[1].array.item())
    frames = op("Gather", x, starts[:, None] + np.arange(length), axis=1)
    if window is not None:
        frames = op("Mul", frames, op("Unsqueeze", window, [1]))
    return _transform(call, frames, 2, length, inverse=False, onesided=bool(call.get("onesided", 1)))
