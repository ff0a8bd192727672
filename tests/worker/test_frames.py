import io
import random

import ml_dtypes
import numpy as np
import pytest

from opblame.worker import packing, wire

VALUE = {
    "array": np.arange(6, dtype=np.float32).reshape(2, 3),
    "others": [np.array(["é"], object), np.array(["ab"]), b"\0\xff", {3: None}, 1.5],
}


def framed(value):
    stream = io.BytesIO()
    packing.send(stream, value)
    return stream.getvalue()


def received(data):
    return packing.receive(io.BytesIO(data))


def test_values_come_back_alike_and_writable():
    back = received(framed(VALUE))
    assert repr(back) == repr(VALUE) and back["array"].flags.writeable
    swapped = received(framed(np.array([1, 2], ">i4")))
    assert swapped.tolist() == [1, 2] and swapped.dtype.isnative


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, object, "M8[s]", "i4,f4"])
def test_only_numpys_plain_types_travel(dtype):
    with pytest.raises(TypeError, match="travel"):
        framed(np.zeros(2, dtype))


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "|O"},
        {"dtype": "|V8"},
        {"dtype": "<U2"},
        {"dtype": 4},
        {"shape": [3]},
        {"shape": [-1]},
        {"shape": [2.0]},
        {"shape": [1] * 40 + [2]},
        {"shape": [2**70, 0]},
        {"buffer": 1},
        {"buffer": []},
        {"$": "pickle"},
        {"$": "strings", "items": [1, 2], "binary": False},
        {"$": "map", "items": [[[], 1]]},
    ],
)
def test_a_false_description_is_rejected(change):
    array = {"$": "array", "dtype": "<f4", "shape": [2], "buffer": 0}
    assert packing.unpack(array, [b"\xff" * 8]).shape == (2,)
    with pytest.raises(wire.BadFrame):
        packing.unpack(array | change, [b"\xff" * 8])


@pytest.mark.parametrize(
    ("header", "sizes"),
    [(b"", (2**31, 0)), (b"{}", (2, 2**60)), (b"[" * 100_000, (100_000, 0)), (b'{"body":1,"sizes":[-1,1]}', (25, 0))],
    ids=["long header", "long payload", "deep", "negative"],
)
def test_limits(header, sizes):
    with pytest.raises(wire.BadFrame):
        received(wire.PREFIX.pack(wire.MAGIC, *sizes) + header)


def test_damaged_frames_raise_only_our_errors():
    generator, data, rejected = random.Random(0), framed(VALUE), 0
    for _ in range(5000):
        damaged = bytearray(data[: generator.choice([len(data)] * 9 + [generator.randrange(1, len(data))])])
        for _ in range(generator.randint(1, 3)):
            damaged[generator.randrange(len(damaged))] = generator.choice(b'0129-[]{}",:$OUef<\0\xff')
        try:
            received(bytes(damaged))
        except (wire.BadFrame, EOFError):
            rejected += 1
    assert 3000 < rejected < 5000
