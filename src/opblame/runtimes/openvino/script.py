"""How a reproducer drives OpenVINO."""

from __future__ import annotations

from pathlib import Path

from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader, names_of, save_package
from opblame.targets.target import Target

_CODE = """
def start():
    global ov
    sys.modules["openvino_telemetry"] = None
    import openvino as ov

    if not hasattr(ov, "Core"):
        import openvino.runtime as ov
    return ov.get_version()


def load():
    core = ov.Core()
    for key, value in SETTINGS.items():
        try:
            core.set_property(DEVICE, {key: str(value)})
        except RuntimeError:
            print("This release does not take %s=%s." % (key, value))
    compiled = core.compile_model(core.read_model(MODEL), DEVICE)
    request = compiled.create_infer_request()
    # OpenVINO drops unused inputs, and renames those that pass through an op which does nothing.
    named = [[i for i, name in enumerate(INPUTS) if name in port.get_names()] for port in compiled.inputs]
    order = [found[0] if found else place for place, found in enumerate(named)]

    def run(inputs):
        request.infer({place: inputs[index] for place, index in enumerate(order)})
        return [request.get_output_tensor(place).data.copy() for place in range(len(OUTPUTS))]

    return run
"""


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    return Loader(_CODE, {**names_of(piece, save_package(piece.graph, folder)), "DEVICE": target.device.upper()})
