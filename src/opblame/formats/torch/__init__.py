"""PyTorch models: steps that the worker traced, and replays on request."""

from pathlib import Path

from opblame.model.declarations import Format, Part, Sign

_SUFFIXES = (".py", ".pt", ".pth", ".pt2", ".ts", ".torchscript")
WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def _sign(path: Path, start: bytes) -> Sign:
    if (path / "config.json").is_file() and any(any(path.glob(pattern)) for pattern in WEIGHTS):
        return Sign.LIKELY  # a Hugging Face folder. An export in it counts for more.
    return Sign.UNSHARED_SUFFIX if start and path.suffix.lower() in _SUFFIXES else Sign.NONE


FORMAT = Format(
    title="PyTorch",
    suffixes=_SUFFIXES,
    load=Part(f"{__name__}.load:load"),
    sign=_sign,
    home="torch",
    is_program=True,
    editor=Part(f"{__name__}.editing:Editor"),
    trace=Part(f"{__name__}.graph:trace_of"),
    rewrites=Part(f"{__name__}.rewrites"),
)
