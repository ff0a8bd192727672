"""TensorFlow graphs, read and cut without TensorFlow."""

from pathlib import Path

from opblame.model.declarations import Format, Part, Sign


def _sign(path: Path, start: bytes) -> Sign:
    if path.is_dir():
        return Sign.LIKELY if any(path.glob("saved_model.pb*")) or any(path.glob("*.meta")) else Sign.NONE
    if not path.exists():
        return Sign.SURE if path.with_name(path.name + ".meta").exists() else Sign.NONE  # a checkpoint's prefix
    return Sign.SURE if path.name == "saved_model.pb" else Sign.NONE  # it begins with a version, as ONNX does


FORMAT = Format(
    title="TensorFlow",
    suffixes=(".pb", ".pbtxt", ".meta", ".h5", ".hdf5", ".keras", ".graphdef"),
    load=Part(f"{__name__}.load:load"),
    sign=_sign,
    read=Part(f"{__name__}.load:read"),
    home="tensorflow",
    needs_home=Part(f"{__name__}.freezing:is_needed"),
    editor=Part(f"{__name__}.editing:Editor"),
    rewrites=Part(f"{__name__}.rewrites"),
    porting=Part(f"{__name__}.porting"),
)
