"""ONNX models."""

from pathlib import Path

from opblame.model.declarations import Format, Part, Sign


def _sign(path: Path, start: bytes) -> Sign:
    if path.is_dir() and any(path.glob("*.onnx")):
        return Sign.SURE
    return Sign.LIKELY if start[:1] == b"\x08" else Sign.NONE  # it begins with its IR version, whatever it is called


FORMAT = Format(
    title="ONNX",
    suffixes=(".onnx",),
    load=Part(f"{__name__}.load:load"),
    sign=_sign,
    read=Part(f"{__name__}.load:read_up_to"),
    home="onnxruntime",
    stated=Part(f"{__name__}.stating:stated"),
    editor=Part(f"{__name__}.editing:Editor"),
    mixer=Part(f"{__name__}.mixing:Mixer"),
    dialect=Part(f"{__name__}.dialect:Dialect"),
    subject=Part(f"{__name__}.subject:OnnxSubject"),
    blockers=Part(f"{__name__}.blockers:of_the_model"),
    rewrites=Part(f"{__name__}.rewrites"),
    drawer=Part(f"{__name__}.draws.drawer:Drawer"),
    porting=Part(f"{__name__}.porting"),
)
