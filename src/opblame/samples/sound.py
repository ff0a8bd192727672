"""A WAV file as a model takes it: whole, in frames, or as Whisper's spectrogram."""

from __future__ import annotations

import struct

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array, is_float, spell
from opblame.samples.given import Sound, check_size, sizes_of, spell_input
from opblame.text import counted

RATE = 16000
# silero-vad takes each 512 values behind the 64 before them.
FRAME_WITH_CONTEXT, _CONTEXT = 576, 64
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_BANDS, _WINDOW, _HOP, _COLUMNS = (80, 128), 400, 160, 3000


def read_wav(data: bytes, origin: str) -> Sound:
    """Python's `wave` reads neither floats nor, before 3.12, the header that 24 bits come with."""
    chunks, at = {}, 12
    while data[8:12] == b"WAVE" and at + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        chunks[name] = data[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    header, body = chunks.get(b"fmt ", b""), chunks.get(b"data", b"")
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", header.ljust(16, b"\0"))
    coding = int.from_bytes(header[24:26], "little") if coding == _EXTENSIBLE else coding
    width = bits // 8
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(coding, ()) or not (channels and rate):
        raise UsageError(f"{origin} is not a WAV file of plain integers or floats. Convert it to 16-bit PCM.")
    if not (count := len(body) // (width * channels) * channels):
        raise UsageError(f"{origin} holds no sound. Record or copy it again.")
    if coding == _FLOAT:
        wave = np.frombuffer(body, f"<f{width}", count)
    else:
        words = np.zeros((count, 4), np.uint8)
        words[:, 4 - width :] = np.frombuffer(body, np.uint8, count * width).reshape(count, width)
        if width == 1:  # the only width that is unsigned
            words[:, 3] ^= 0x80
        wave = words.view("<i4") / 2.0**31
    return Sound(wave.reshape(-1, channels).mean(axis=1, dtype=np.float64), rate)


def sound_tensors(sound: Sound, wanted: Input, origin: str) -> tuple[list[Array], str]:
    """One tensor for each sample, and a note on how they were made."""
    dtype, sizes = wanted.dtype or np.dtype("float32"), sizes_of(wanted) if wanted.shape else [1, None]
    check_size(8 * sound.wave.size * RATE // sound.rate, f"{origin}, at {RATE:,} Hz,")
    wave = _resampled(sound)
    has_bands = len(sizes) == 3 and sizes[1] in (None, *_BANDS) and sizes[2] in (None, _COLUMNS)
    is_spectrogram = has_bands and (wanted.name == "input_features" or None not in sizes[1:])
    if not is_float(dtype) or not (is_spectrogram or all(size in (None, 1) for size in sizes[:-1])):
        raise UsageError(
            f"{origin} is a sound, and {spell_input(wanted)} is neither a waveform nor Whisper's spectrogram. "
            "Save the features that the model takes with numpy.save."
        )
    if is_spectrogram:
        rows = [_log_mel(part, sizes[1] or _BANDS[0])[None] for part in _frames(wave, _COLUMNS * _HOP)]
        how = "Whisper's log-mel spectrogram"
    else:
        width = sizes[-1] or wave.size
        context = _CONTEXT if sizes[-1] == FRAME_WITH_CONTEXT else 0
        rows = [row.reshape(*[1] * (len(sizes) - 1), width) for row in _frames(wave, width, context)]
        how = f"frames that repeat the {context} values before them" if context else "a waveform between -1 and 1"
    arrays = [np.array(row, dtype) for row in rows]
    return arrays, (
        f"{origin} was fed to {wanted.name!r} in mono at {RATE:,} Hz, as {how}: "
        f"{counted(len(arrays), 'sample')} of {spell(arrays[0])}."
    )


def _resampled(sound: Sound) -> Array:
    if sound.rate == RATE:
        return sound.wave
    size = max(round(sound.wave.size * RATE / sound.rate), 1)
    return np.fft.irfft(np.fft.rfft(sound.wave), size) * (size / sound.wave.size)


def _frames(wave: Array, width: int, context: int = 0) -> Array:
    """The last is filled up with silence."""
    hop = width - context
    return np.lib.stride_tricks.sliding_window_view(np.pad(wave, (context, -wave.size % hop)), width)[::hop]


def _log_mel(wave: Array, bands: int) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(wave, _WINDOW // 2, "reflect"), _WINDOW)[:-1:_HOP]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW + 1)[:-1])) ** 2
    # Slaney's scale: 15 even steps up to 1 kHz, and from there 27 steps for each factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    triangles = [np.interp(hertz, edges[at : at + 3], [0, 2 / (edges[at + 2] - edges[at]), 0]) for at in range(bands)]
    levels = np.log10(np.maximum(np.array(triangles) @ power.T, 1e-10))
    return np.asarray(np.maximum(levels, levels.max() - 8) / 4 + 1)
