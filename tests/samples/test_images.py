import numpy as np
import pytest
from PIL import Image

from opblame.errors import UsageError
from opblame.formats.graph import Input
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
