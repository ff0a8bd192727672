"""How a reproducer drives ONNX Runtime."""

from __future__ import annotations

from pathlib import Path

from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader, names_of, save_package
from opblame.targets.target import Target

_CODE = """
def start():
    global ort
    import onnxruntime as ort

    known = {name.lower(): name for name in ort.get_available_providers()}
    PROVIDERS[:] = [known[device + "executionprovider"] for device in PROVIDERS]
    return ort.__version__


def load():
    options = ort.SessionOptions()
    for key, value in SETTINGS.items():
        if "." in key and hasattr(options, "add_session_config_entry"):
            options.add_session_config_entry(key, str(value))
        elif hasattr(options, key):
            choices = getattr(getattr(options, key), "__members__", None)
            setattr(options, key, choices.get(value, getattr(options, key)) if choices else value)
    if MARKER is not None:  # Take memory from the marked heap.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    disabled = set(SETTINGS.get("disabled_optimizers", ()))
    can_disable = [int(part) for part in ort.__version__.split(".")[:2]] >= [1, 8]
    extra = {"disabled_optimizers": disabled} if can_disable else {}
    session = ort.InferenceSession(MODEL, options, providers=PROVIDERS, **extra)
    session.disable_fallback()
    return lambda inputs: session.run(OUTPUTS, dict(zip(INPUTS, inputs)))
"""


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    devices = dict.fromkeys([target.device, *["cuda"] * (target.device == "tensorrt"), "cpu"])
    return Loader(_CODE, {**names_of(piece, save_package(piece.graph, folder)), "PROVIDERS": list(devices)})
