"""A prebuilt TensorRT engine. It can be run, and never read or cut."""

from pathlib import Path

from opblame.model.declarations import Format, Part, Sign

_SUFFIXES = (".engine", ".plan", ".trt")


def _sign(path: Path, start: bytes) -> Sign:
    if start[1:4] == b"trt":
        return Sign.SURE
    return Sign.UNSHARED_SUFFIX if start and path.suffix.lower() in _SUFFIXES else Sign.NONE


FORMAT = Format(
    title="TensorRT",
    suffixes=_SUFFIXES,
    load=Part(f"{__name__}.load:load"),
    sign=_sign,
    sealed=Part(f"{__name__}.load:sealed"),
)
