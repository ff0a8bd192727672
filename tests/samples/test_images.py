import numpy as np
import pytest
from PIL import Image

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.samples.load import load_samples

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def read(path, shape, dtype="float32"):
    (sample,) = load_samples([path], [Input("image", np.dtype(dtype), shape)])
    return sample.feeds["image"]


def saved(tmp_path, pixels, **options):
    Image.fromarray(pixels).save(tmp_path / "photo é.png", **options)
    return tmp_path / "photo é.png"


def test_layout_and_range_follow_the_input(tmp_path):
    path = saved(tmp_path, RGB)
    np.testing.assert_allclose(read(path, ("n", 3, "h", "w"))[0], RGB.transpose(2, 0, 1) / 255, rtol=1e-6)
    np.testing.assert_array_equal(read(path, (1, 6, 8, 3), "uint8")[0], RGB)
    np.testing.assert_array_equal(read(path, (6, 8, 3), "int8"), RGB.astype(int) - 128)
    assert read(path, (2, 1, 12, 10)).shape == (2, 1, 12, 10)


@pytest.mark.parametrize(
    "pixels", [GREY, GREY.astype(np.uint16) * 257, np.dstack([GREY, GREY * 0 + 255]), np.dstack([GREY] * 4)]
)
@pytest.mark.parametrize("channels", [1, 3])
def test_grey_16_bit_and_alpha_read_like_rgb(tmp_path, pixels, channels):
    clean = read(saved(tmp_path, np.dstack([GREY] * 3)), (1, channels, 5, 5))
    np.testing.assert_array_equal(read(saved(tmp_path, pixels), (1, channels, 5, 5)), clean)


def test_a_rotated_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(read(saved(tmp_path, np.rot90(RGB), exif=exif), (None, None, 3), "uint8"), RGB)


def test_a_picture_is_refused_where_it_cannot_go_or_is_cut_short(tmp_path):
    path = saved(tmp_path, RGB)
    with pytest.raises(UsageError, match="does not take one"):
        read(path, (1, 128))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UsageError, match="cannot be decoded"):
        read(path, (1, 3, 6, 8))


def test_every_picture_in_a_folder_is_a_sample(tmp_path):
    names = ["golden_retriever.jpg", "label maker.jpg", "web.jfif", "download", "output.avif", "golden_oriole/1.jpg"]
    (tmp_path / "golden_oriole").mkdir()
    for number, name in enumerate(names):
        Image.new("RGB", (8, 8), (40 * number,) * 3).save(tmp_path / name, "AVIF" if "avif" in name else "JPEG")
    np.save(tmp_path / "golden_oriole/1.npy", np.zeros(3))
    samples = load_samples([tmp_path], [Input("image", np.dtype("uint8"), (8, 8, 3))])
    greys = {sample.name: sample.feeds["image"].mean() for sample in samples}
    assert greys == pytest.approx({str(tmp_path / name): 40 * number for number, name in enumerate(names)}, abs=2)
    assert "golden_oriole/1.npy" in samples[0].notes[0]


def test_a_picture_of_results_does_not_stop_a_model_that_takes_none(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "output.png")
    np.save(tmp_path / "x.npy", np.zeros(3))
    (sample,) = load_samples([tmp_path], [Input("x", np.dtype("float64"), (3,))])
    assert "output.png" in sample.notes[0]


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("a.tif", "i4", 255), ("a.tif", "i4", 65535), ("a.tif", "f4", 1), ("a.tif", "f4", 255), ("a.pgm", "u2", 65535)],
)
def test_deep_pictures_keep_their_greys(tmp_path, name, dtype, white):
    Image.fromarray((GREY * (white / 255)).astype(dtype)).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name, (6, 8), "uint8"), GREY)
