"""ExecuTorch, with its portable kernels or XNNPACK."""

from opblame.model.declarations import Format, Part, Runtime

RUNTIME = Runtime(
    reads=("torch", "pte"),
    package="executorch",
    formats={"pte": Format(title="an ExecuTorch program", suffixes=(".pte",), load=None)},
    memory_formats=("contiguous", "channels-last"),
    patience=4.0,
    recipe=Part(f"{__name__}.releases:recipe"),
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.loading:partitioner_lines"),
    script=Part(f"{__name__}.script:write"),
    evaluation_code="model.eval()",
)
