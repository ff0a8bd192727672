"""PyTorch models: steps that the worker traced, and replays on request."""

from opblame.model.declarations import Format, Part, Sign

_SUFFIXES = (".py", ".pt", ".pth", ".pt2", ".ts", ".torchscript")

FORMAT = Format(
    title="PyTorch",
    suffixes=_SUFFIXES,
    load=Part(f"{__name__}.load:load"),
    sign=lambda path, start: Sign.UNSHARED_SUFFIX if start and path.suffix.lower() in _SUFFIXES else Sign.NONE,
    home="torch",
    is_program=True,
    editor=Part(f"{__name__}.editing:Editor"),
    trace=Part(f"{__name__}.graph:trace_of"),
    rewrites=Part(f"{__name__}.rewrites"),
)
