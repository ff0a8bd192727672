"""PyTorch."""

from opblame.model.declarations import Part, Runtime

RUNTIME = Runtime(
    reads=("torch",),
    package="torch",
    recipe=Part(f"{__name__}.releases:recipe"),
    patience=2.0,
    switches=Part(f"{__name__}.switches:switches"),
    fix_code=Part(f"{__name__}.remote.loading:lines"),
    script=Part(f"{__name__}.script:write"),
    evaluation_code="model.eval()",
    recorded=("torch",),
)
