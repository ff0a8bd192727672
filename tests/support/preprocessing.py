"""An application's preprocessing, with a switch for each way in which it goes wrong."""

import io
import itertools
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def painted(seed, height=150, width=200):
    """A synthetic stand-in for a photograph: shaded discs, with a little grain."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:height, :width]
    picture = np.zeros((height, width, 3)) + random.uniform(60, 200, 3) + (rows / 8)[..., None]
    for _ in range(70):
        row, column, radius = random.uniform(0, height), random.uniform(0, width), random.uniform(4, 26)
        disc = (rows - row) ** 2 + (columns - column) ** 2 < radius**2
        picture[disc] = random.uniform(20, 200) + random.uniform(-20, 40, 3) + (columns[disc, None] - column) / 2
    return (picture + random.normal(0, 1.5, (height, width, 1))).clip(0, 255).astype(np.uint8)


def resized(picture, height, width, how):
    library, _, method = how.partition(".")
    if library == "cv2":
        import cv2

        return cv2.resize(picture, (width, height), interpolation=getattr(cv2, method))
    return np.asarray(Image.fromarray(picture).resize((width, height), getattr(Image.Resampling, method)))


def compressed(picture, quality):
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


@dataclass(frozen=True)
class Pipeline:
    height: int = 96
    width: int = 96
    interpolation: str = "PIL.BILINEAR"
    framing: str = "stretch"
    flip: bool = False
    bgr: bool = False
    divisor: float = 255
    normalization: tuple | None = None
    layout: str = "NCHW"
    normalise_last: bool = False
    dtype: str = "float32"

    def __call__(self, *pictures):
        return np.stack([self._one(picture) for picture in pictures]).astype(self.dtype)

    def _one(self, picture):
        pixels = np.atleast_3d(self._framed(picture))[:, :: -1 if self.flip else 1, :: -1 if self.bgr else 1]
        mean, deviation = (np.float32(part) for part in self.normalization or (0, 1))
        values = pixels / np.float32(self.divisor)
        if not self.normalise_last:
            values = (values - mean) / deviation
        if self.layout != "NHWC":
            planes = values.transpose(2, 0, 1)
            values = values.reshape(planes.shape) if self.layout == "reshape" else planes
        if self.normalise_last:
            shape = (-1,) if self.layout == "NHWC" else (-1, 1, 1)
            values = (values - mean.reshape(shape)) / deviation.reshape(shape)
        return values

    def _framed(self, picture):
        height, width = picture.shape[:2]
        if self.framing in ("letterbox", "corner"):
            ratio = min(self.height / height, self.width / width)
            small = resized(picture, round(height * ratio), round(width * ratio), self.interpolation)
            spare = np.subtract((self.height, self.width), small.shape[:2])
            before = spare // 2 * (self.framing == "letterbox")
            padding = [*zip(before, spare - before, strict=True), (0, 0)][: picture.ndim]
            return np.pad(small, padding, constant_values=114)
        if self.framing == "crop":
            side = int(0.875 * min(height, width))
            picture = picture[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        return resized(np.ascontiguousarray(picture), self.height, self.width, self.interpolation)


FAULTS = {
    "unscaled": ("input-scale", {"divisor": 1}),
    "inception": ("input-normalization", {"normalization": ([0.5], [0.5])}),
    "own-mean": ("input-normalization", {"normalization": ([0.3, 0.55, 0.62], [0.4, 0.33, 0.17])}),
    "bgr": ("channel-order", {"bgr": True}),
    "nhwc": ("layout", {"layout": "NHWC"}),
    "reshape": ("layout", {"layout": "reshape"}),
    "nearest": ("resize", {"interpolation": "PIL.NEAREST"}),
    "letterbox": ("resize", {"framing": "letterbox"}),
    "crop": ("resize", {"framing": "crop"}),
    "flip": ("resize", {"flip": True}),
    "size": ("resize", {"height": 128, "width": 80}),
}


def faulty(pipeline, *faults):
    """The pipeline with those faults, and their causes."""
    changes = {key: value for fault in faults for key, value in FAULTS[fault][1].items()}
    return replace(pipeline, **changes), sorted({FAULTS[fault][0] for fault in faults})


def pairs_of_faults():
    """A scale and a normalisation together are one map of values, so they make no pair."""
    for one, other in itertools.combinations(FAULTS, 2):
        causes = {FAULTS[one][0], FAULTS[other][0]}
        if len(causes) == 2 and causes != {"input-scale", "input-normalization"}:
            yield one, other


def causes_between(good, bad):
    from opblame.boundary.preprocessing.fit import NoFit, fit
    from opblame.boundary.preprocessing.telling import findings_of

    found = fit(good, bad)
    return found.kind if isinstance(found, NoFit) else sorted(each.cause for each in findings_of("x", found, good, bad))
