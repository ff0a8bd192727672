"""How a reproducer drives ExecuTorch: PyTorch's script, whose calls it exports and lowers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader
from opblame.runtimes.torch import script
from opblame.runtimes.torch.compiled_script import Compiling
from opblame.targets.target import Target

_IMPORT = "from opblame.runtimes.executorch.remote.lowering import Lowered"
_PREPARING = """
    globals()["forward"] = lowered(forward, dict(SETTINGS))
    SETTINGS.clear()"""
_LOWERING = '''

def lowered(calls, settings):
    """The weights become constants of the program, as a delegate takes many ops only then."""

    class Part(torch.nn.Module):
        def __init__(self, weights):
            super().__init__()
            self.used = torch.nn.ModuleList(globals().get("MODULES", {}).values())
            self.weights = torch.nn.ParameterList(torch.nn.Parameter(each, False) for each in weights)

        def forward(self, *inputs):
            return calls(*[each.clone() if WRITES else each for each in inputs], *self.weights)

    def run(*tensors):
        tensors = [each.contiguous() for each in tensors]
        if not programs:
            programs.append(Lowered(Part(tensors[INPUT_COUNT:]), tensors[:INPUT_COUNT], BACKEND, settings))
        return programs[0].run(tensors[:INPUT_COUNT])

    programs = []
    return run
'''
_VERSION = "    return torch.__version__"
_OWN_VERSION = "    from executorch.version import __version__\n\n    return __version__"


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    loader = script.write(piece, target, folder, Compiling(_PREPARING, needs_model=False))
    writes = any(step.get("writes") for step in piece.graph.package().arguments["steps"])
    constants = {**loader.constants, "DEVICE": "cpu", "BACKEND": target.device, "WRITES": writes}
    return replace(loader, code=_IMPORT + loader.code.replace(_VERSION, _OWN_VERSION) + _LOWERING, constants=constants)
