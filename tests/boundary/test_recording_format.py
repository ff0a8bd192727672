"""The reader takes version 1 for ever, and answers anything else with a message."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import pytest
from support.recordings import written

from opblame.boundary.dumps import RawFormat
from opblame.boundary.replaying import Replayer
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.samples.recording import read_recording
from opblame.verbs.compare import compare

ARRAY = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
JUNK = [
    None,
    True,
    -1,
    0,
    2**70,
    1e308,
    "",
    "..",
    "../recording.json",
    "a\0",
    "x" * 300,
    [],
    [-1],
    [2**62] * 3,
    {},
    [{}],
]


@pytest.mark.filterwarnings("error")
def test_version_1_as_another_program_would_write_it():
    Path("r/model-1").mkdir(parents=True)
    Path("r/recording.json").write_text('{"schema": 1, "generator": "opblame record"}')
    Path("r/model-1/calls.json").write_text(
        '{"schema": 1, "generator": "opblame record", "runtime": "tflite", "later": 1, "calls": [{"inputs": '
        '[{"name": "/a:0", "file": "x.npy", "shape": [2], "dtype": "bfloat16", "strides": [1]}], "outputs": null}]}'
    )
    # numpy 1.11 pads its header to 16 bytes, and Python 2 may spell a size with an L.
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2L,), }".ljust(69) + b"\n"
    Path("r/model-1/x.npy").write_bytes(b"\x93NUMPY\x01\x00\x46\x00" + header + np.float32([1, 2]).tobytes())
    (tensor,) = read_recording(Path("r")).models[0].calls[0].inputs
    assert (tensor.name, tensor.dtype, tensor.array.tolist()) == ("/a:0", "bfloat16", [1, 2])


@pytest.mark.parametrize("view", [ARRAY, ARRAY.transpose(2, 0, 1), ARRAY[:, ::-1], ARRAY[..., ::2]])
def test_strides_come_back(view):
    array = read_recording(written("r", ({"x": view}, None))).models[0].calls[0].inputs[0].array
    assert np.array_equal(array, view) and array.strides == view.strides


def test_what_is_refused():
    root = written("r", ({"x": ARRAY}, None))
    tensor, manifest = root / "model-1/0.npy", root / "model-1/calls.json"
    np.save(tensor, np.array([{}]))
    with pytest.raises(UsageError, match="pickled"):
        read_recording(root)
    with tensor.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(UsageError, match="over the limit"):
        read_recording(root)
    np.save("outside.npy", ARRAY)
    tensor.unlink()
    tensor.symlink_to(Path("outside.npy").resolve())
    with pytest.raises(UsageError, match="not a file inside it"):
        read_recording(root)
    manifest.write_text('{"schema": 2}')
    with pytest.raises(UsageError, match="Upgrade opblame"):
        read_recording(root)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def test_damaged_recordings_never_end_in_a_traceback():
    weights = [{"name": "w", "dtype": "float32", "shape": [1], "crc32": 1, "sample": ["1.0"]}]
    facts = {"weights": weights, "training": ["drop"], "libraries": {"a": "1"}, "file": "m.onnx", "sha256": ""}
    good, bad = (written(out, ({"x": ARRAY}, {"y": ARRAY * len(out)}), **facts) for out in ("good", "bad"))
    files, dice, read = sorted(path for path in bad.rglob("*") if path.is_file()), random.Random(0), 0
    for _ in range(400):
        path = dice.choice([*files, *[bad / "model-1/calls.json"] * 3])
        whole = path.read_bytes()
        if path.suffix == ".json" and dice.random() < 0.8:
            node, key = dice.choice(list(places(document := json.loads(whole))))
            node[key] = dice.choice(JUNK)
            path.write_text(json.dumps(document))
        else:
            cut = dice.randrange(len(whole))
            path.write_bytes(whole[:cut] + dice.choice([b"", dice.randbytes(1) + whole[cut + 1 :]]))
        with contextlib.suppress(UsageError):
            read += bool(compare(good, bad, RawFormat(), Replayer(None, Clock(), print)))
        path.write_bytes(whole)
    assert 40 < read < 360
