import io
import os
import random
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.samples.load import load_samples

F32, I64 = np.dtype("float32"), np.dtype("int64")
X = np.arange(24, dtype=F32).reshape(1, 2, 3, 4)
ONE = [Input("x", F32, (1, 2, 3, 4))]
IDS, MASK = np.array([[5, 6, 7]]), np.array([[1, 1, 0]])
TWO = [Input("input_ids", I64, ("batch", "length")), Input("attention_mask", I64, ("batch", "length"))]


@pytest.fixture(autouse=True)
def in_a_folder_with_spaces_and_accents(tmp_path, monkeypatch):
    (tmp_path / "mes données").mkdir()
    monkeypatch.chdir(tmp_path / "mes données")


def npz(*unnamed, **named):
    np.savez("sample.npz", *unnamed, **named)
    return "sample.npz"


def npy(array, name="sample.npy"):
    np.save(name, array)
    return name


def raw(data, name="dump.bin"):
    with open(name, "wb") as file:
        file.write(data)
    return name


def table(array, **options):
    np.savetxt("table.dat", array, **options)
    return "table.dat"


def pb(array, path, name=""):
    return raw(onnx.numpy_helper.from_array(array, name).SerializeToString(), path)


def feeds_of(sources, inputs):
    (sample,) = load_samples(sources, inputs)
    return sample.feeds


ORDINARY = {
    "npz": lambda: npz(x=X),
    "unnamed": lambda: npz(X),
    "port suffix": lambda: npz(**{"x:0": X}),
    "with labels": lambda: npz(labels=np.zeros(3), x=X),
    "npy": lambda: npy(X),
    "float64": lambda: npy(X.astype(np.float64)),
    "integers": lambda: npy(X.astype(np.uint8)),
    "big-endian": lambda: npy(X.astype(">f4")),
    "fortran": lambda: npy(np.asfortranarray(X)),
    "no batch axis": lambda: npy(X[0]),
    "extra axis": lambda: npy(X[None]),
    "flat": lambda: npy(X.ravel()),
    "raw": lambda: raw(X.tobytes()),
    "raw with no suffix": lambda: raw(X.tobytes(), "dump"),
    "savetxt": lambda: table(X.ravel()),
    "savetxt in a row": lambda: table(X.reshape(1, -1), delimiter=",", header="données", encoding="utf-8"),
    "savetxt of the raw size": lambda: table(X.ravel(), fmt="%03d"),
    "savetxt on Windows": lambda: table(X.ravel(), fmt="%g", newline="\r\n", encoding="utf-8-sig"),
    "a row with no line end": lambda: raw(", ".join(map(str, X.ravel())).encode(), "row.dat"),
    "npy called bin": lambda: raw(open(npy(X), "rb").read()),  # noqa: SIM115
    "named": lambda: "x=" + npy(X),
    "equals in the path": lambda: npy(X, "lr=0.1.npy"),
    "named with equals": lambda: "x=" + npy(X, "lr=0.1.npy"),
    "tensor proto": lambda: pb(X, "input_0.pb"),
    "mapping": lambda: {"x": X.tolist()},
}


@pytest.mark.parametrize("form", ORDINARY)
@pytest.mark.parametrize("batch", [1, "batch", None])
def test_ordinary_files_give_the_same_tensor(form, batch):
    feeds = feeds_of([ORDINARY[form]()], [Input("x", F32, (batch, 2, 3, 4))])
    np.testing.assert_array_equal(feeds["x"], X, strict=True)
    assert list(feeds) == ["x"]
    assert feeds["x"].flags.c_contiguous


@pytest.mark.parametrize(
    "sources",
    [
        lambda: [npz(attention_mask=MASK, input_ids=IDS)],
        lambda: [npz(IDS, MASK)],
        lambda: [npz(MASK, input_ids=IDS.astype(np.int32))],
        lambda: ["attention_mask=" + npy(MASK, "a.npy"), "input_ids=" + raw(IDS.tobytes())],
        lambda: [npy(MASK, "attention_mask.npy"), npy(IDS[0], "Input-IDs.npy")],
        lambda: [npy(MASK, "attention_mask.npy"), npy(IDS, "input_ids.npy"), "."][2:],
        lambda: [pb(IDS, "input_0.pb"), pb(MASK, "input_1.pb"), pb(X, "output_0.pb"), "."][3:],
        lambda: [pb(MASK, "input_0.pb", "attention_mask"), pb(IDS, "input_1.pb", "input_ids")],
        lambda: [pb(MASK, "input_1.pb"), pb(IDS, "input_0.pb")],
    ],
)
def test_two_inputs_get_their_own_tensors(sources):
    feeds = feeds_of(sources(), TWO)
    assert {name: array.tolist() for name, array in feeds.items()} == {
        "input_ids": [[5, 6, 7]],
        "attention_mask": [[1, 1, 0]],
    }


def test_unnamed_files_go_where_they_fit():
    inputs = [Input("ids", I64, (1, 3)), *ONE]
    feeds = feeds_of([npy(X, "a.npy"), npy(IDS, "b.npy")], inputs)
    assert feeds["ids"].tolist() == IDS.tolist()


def test_a_folder_of_samples_is_read_in_counting_order(tmp_path):
    for number in (10, 2):
        npy(X + number, f"frame{number}.npy")
    npy(np.zeros(5), "expected.npy")
    raw(b"notes", "README.md")
    raw(b"junk", "._frame2.npy")
    samples = load_samples(["."], ONE)
    assert [sample.feeds["x"].min() for sample in samples] == [2, 10]
    assert "labels or results: expected.npy." in samples[0].notes[0]
    assert "tensors or pictures: README.md." in samples[0].notes[1]


def test_a_raw_dump_of_dark_pixels_is_not_text():
    pixels = np.random.default_rng(0).integers(32, 60, (1, 4800), np.uint8)
    assert feeds_of([raw(pixels.tobytes())], [Input("x", pixels.dtype, (1, 4800))])["x"].tolist() == pixels.tolist()


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_file_takes_little_memory():
    assert peak_memory(lambda: feeds_of([npy(X)], ONE)) < 16 << 20


@pytest.mark.parametrize("suffix", ["npy", "bin", "png"])
def test_too_many_samples_are_refused_unread(suffix):
    shape = (1, 1, 16384, 16384)
    for name in (f"{number}.{suffix}" for number in range(5)):
        if suffix == "png":
            Image.new("L", (4, 4)).save(name)
        elif suffix == "npy":  # Both are sparse files. These bytes become four times as many as floats.
            np.lib.format.open_memmap(name, "w+", np.uint8, shape)
        else:
            os.truncate(raw(b"", name), 2**30)

    def refused():
        with pytest.raises(UsageError, match=r"take 5.0 GiB .* limit of 4 GiB"):
            load_samples(["."], [Input("x", F32, shape)])

    assert peak_memory(refused) < 64 << 20


def test_an_onnx_test_folder_gives_a_sample_for_each_data_set(tmp_path):
    for number in (0, 1):
        (tmp_path / f"case/test_data_set_{number}").mkdir(parents=True)
        pb(X + number, tmp_path / f"case/test_data_set_{number}/input_0.pb")
    raw(b"model", tmp_path / "case/model.onnx")
    assert [sample.feeds["x"].min() for sample in load_samples([tmp_path / "case"], ONE)] == [0, 1]


def test_a_batch_is_split_for_a_model_of_batch_one():
    samples = load_samples([npy(np.concatenate([X, X + 1]))], ONE)
    assert [(s.name, s.feeds["x"].min()) for s in samples] == [("sample.npy[0]", 0), ("sample.npy[1]", 1)]


def test_one_tensor_is_shared_by_several_samples():
    sources = ["input_ids=" + npy(IDS, "a.npy"), "input_ids=" + npy(IDS + 1, "b.npy"), "attention_mask=" + npy(MASK)]
    assert [sample.feeds["input_ids"][0, 0] for sample in load_samples(sources, TWO)] == [5, 6]


def test_with_no_declared_inputs_names_order_types_and_strides_are_kept():
    strided = np.asfortranarray(X.astype(np.float64))
    feeds = feeds_of([npz(z=strided, a=IDS)], [])
    assert list(feeds) == ["z", "a"]
    assert (feeds["z"].dtype, feeds["z"].strides[1:]) == (strided.dtype, strided.strides[1:])


def test_bfloat16_strings_and_scalars_survive_a_file():
    bfloat16 = np.dtype(ml_dtypes.bfloat16)
    inputs = [Input("x", bfloat16, X.shape), Input("words", np.dtype(object), (2,)), Input("k", I64, ())]
    feeds = feeds_of([npz(x=X.astype(bfloat16), words=["a", "é"], k=[3])], inputs)
    assert feeds["x"].astype(F32).tolist() == X.tolist()
    assert feeds["words"].tolist() == ["a", "é"]
    assert feeds["k"].tolist() == 3


def huge_header():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    return header.getvalue()


def zipped(data):
    with zipfile.ZipFile("sample.npz", "w") as archive:
        archive.writestr("x.npy", data)
    return "sample.npz"


@pytest.mark.parametrize(
    ("sources", "inputs", "message"),
    [
        (lambda: ["absent.npz"], ONE, "absent.npz: No such file"),
        (lambda: [raw(b"", "a.npz")], ONE, "is empty"),
        (lambda: ["."], ONE, "holds no inputs"),
        (lambda: [raw(b"version https://git-lfs.github.com/spec/v1", "a.npz")], ONE, "git lfs pull"),
        (lambda: [npz(y=X)], ONE, r"'x' \(float32\[1,2,3,4\]\). It has 'y'"),
        (lambda: ["y=" + npy(X)], ONE, "no input 'y'. Its inputs are 'x'"),
        (lambda: [npz(input_ids=IDS)], TWO, "nothing named for .*attention_mask"),
        (lambda: [npy(X[..., :3])], ONE, r"is float32\[1,2,3,3\], but the model takes"),
        (lambda: [npy(X.transpose(0, 2, 3, 1))], ONE, r"channels last: save array.transpose\(0, 3, 1, 2\)"),
        (lambda: [npz(input_ids=IDS + 0.5, attention_mask=MASK)], TWO, "cannot hold its value 5.5"),
        (lambda: [npy(X.astype(float) + 1e300)], ONE, "cannot hold"),
        (lambda: [npy(np.array([-1]))], [Input("x", np.dtype("uint64"), (1,))], "cannot hold its value -1"),
        (lambda: [npy(IDS, "a.npy"), npy(MASK, "b.npy")], TWO, "ambiguous .* NAME=PATH"),
        (lambda: [raw(X.tobytes()[:-4])], ONE, "has 92 bytes, .* takes 96"),
        (lambda: [raw(X.tobytes())], [Input("x", F32, (1, 2, "h", "w"))], "in several ways"),
        (lambda: [raw(X.tobytes())], [], "does not say what type"),
        (lambda: [raw(b"1," * 48, "a.csv")], ONE, "not read as inputs"),
        (lambda: [raw(b"x y\n" + b"1 2\n" * 23)], ONE, "is text, but not a table"),
        (lambda: [raw(b"\0\0\0\x18ftypheic" + bytes(84), "IMG_1")], ONE, "is a HEIC picture.* PNG or JPEG"),
        (lambda: [npy(np.array([{}]))], ONE, "pickled"),
        (lambda: [raw(huge_header(), "a.npy")], ONE, "limit of 2 GiB"),
        (lambda: [zipped(huge_header())], ONE, "limit of 2 GiB"),
    ],
)
def test_bad_inputs_name_their_cause(sources, inputs, message):
    with pytest.raises(UsageError, match=message):
        load_samples(sources(), inputs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["npz", "npy", "tensor proto"])
def test_a_damaged_file_is_read_or_refused_with_a_message(form):
    name, chance, refused = ORDINARY[form](), random.Random(0), 0
    with open(name, "rb") as file:
        whole = file.read()
    for _ in range(300):
        damaged = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            assert all(s.feeds["x"].shape == X.shape for s in load_samples([raw(damaged, name)], ONE))
        except UsageError:
            refused += 1
    assert refused > 100
