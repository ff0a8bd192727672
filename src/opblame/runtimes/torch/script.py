"""How a reproducer drives PyTorch: the piece's calls written out, on tensors with the model's strides."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opblame.formats.torch.files import files_of
from opblame.formats.torch.graph import TorchGraph
from opblame.formats.torch.program import travelling
from opblame.formats.torch.spelling import Writer, breaks_graph
from opblame.model.trial import Piece
from opblame.reproducer.loader import Loader
from opblame.runtimes.torch.compiled_script import Compiling, compiling
from opblame.runtimes.torch.remote import layouts
from opblame.targets.target import Target

_CODE = '''
from opblame.runtimes.torch.remote.compilers import Compilers
from opblame.runtimes.torch.remote.loading import lines
from opblame.runtimes.torch.remote.public import _native_multi_head_attention, _transformer_encoder_layer_fwd
from opblame.runtimes.torch.remote.watching import Watch


def start():
    global torch
    import torch

    return torch.__version__


def forward({parameters}):
{body}


def tensor(array, dtype, strides=None, offset=0, quantised=None, lengths=None, device=DEVICE):
    """With the strides that the model had: a fresh, contiguous copy hides many faults."""
    array = array.astype("f8").view("c16")[..., 0] if "complex" in dtype else array
    flat = array.reshape(-1).copy()
    if strides:
        flat = np.resize(flat[::-1], offset + 1 + sum((n - 1) * step for n, step in zip(array.shape, strides)))
        np.lib.stride_tricks.as_strided(flat[offset:], array.shape, [n * flat.itemsize for n in strides])[...] = array
    made, kind = torch.from_numpy(flat), getattr(torch, dtype)
    made = torch.quantize_per_tensor(made, quantised[0], quantised[1], kind) if quantised else made.to(kind)
    made = made.to(device)
    if lengths:
        is_real = torch.arange(array.shape[1])[None] < torch.tensor(lengths)[:, None]
        return torch._nested_tensor_from_mask(made.reshape(array.shape), is_real.to(device))
    return made.as_strided(array.shape, strides, offset) if strides else made.reshape(array.shape)


def array(made):
    made = made.to_padded_tensor(0.0) if getattr(made, "is_nested", False) else made
    made = (made.dequantize() if getattr(made, "is_quantized", False) else made).detach().cpu()
    made = torch.view_as_real(made) if "complex" in str(made.dtype) else made
    return (made.float() if "bfloat" in str(made.dtype) else made).numpy()


def change(settings):
    for line in lines(settings):
        try:
            exec(line)
        except AttributeError:
            print("This release does not take " + line)


def load():{preparing}
    change(dict(MODEL_SETTINGS, **SETTINGS))

    def run(inputs):
        with torch.no_grad():
            tensors = [tensor(each, **layout) for each, layout in zip(list(inputs) + weights, LAYOUTS)]{marking}
            return [array(each) for each in forward(*tensors)]

    return run
'''
_WEIGHTS = """
    with np.load("weights.npz") as file:
        weights = [file["arr_%d" % index] for index in range(len(file.files))]"""
_BUILDING = """
    import importlib
    import random

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    os.chdir("model")
    sys.path.insert(0, os.getcwd())
    sys.dont_write_bytecode = True
    model = importlib.import_module(os.path.splitext(MODEL)[0]) if FUNCTION else torch.jit.load(MODEL)
    for part in FUNCTION.split(".") if FUNCTION else ():
        model = getattr(model, part)
    MODULES.update((model if isinstance(model, torch.nn.Module) else model()).to(DEVICE).named_modules())"""
_MARKING = """
            if MARKER is not None:  # The allocator hands these blocks out again.
                sizes = [2**26] + [2**20] * 8 + [2**12] * 512
                [torch.empty(size, dtype=torch.uint8, device=DEVICE).fill_(MARKER) for size in sizes]"""
_FLATTENING = """

def tensors_in(value):
    if hasattr(value, "items"):
        value = [item for _, item in sorted(value.items(), key=lambda pair: str(pair[0]))]
    if isinstance(value, (list, tuple)):
        return [each for item in value for each in tensors_in(item)]
    return [value] if torch.is_tensor(value) else []


def picked(value, picks):
    return [tensors_in(value)[index] for index in picks]
"""


def write(piece: Piece, target: Target, folder: Path, compiled: Compiling | None = None) -> Loader:
    graph = piece.graph
    assert isinstance(graph, TorchGraph)
    # The last resort is the piece as it was found: the model's own modules, after all that its file does to torch.
    program, calls = graph.program, graph.calls() if graph.resized else list(graph.steps.values())
    private = not graph.resized or any("module" in call for call in calls)
    compiled = compiled or compiling(graph, target, private)
    private |= compiled is not None and compiled.needs_model
    whole = compiled.body if compiled else None
    graph = replace(graph, constants={}) if whole else graph
    given = {**piece.feeds, **{name: travelling(array) for name, array in graph.constants.items()}}
    names = {name: f"x{index}" for index, name in enumerate(piece.feeds)}
    names |= {name: f"w{index}" for index, name in enumerate(graph.constants)}
    writer = Writer(dict(names), operators=compiled is not None, flattens=bool(whole))
    lines: list[str] = []
    for call in () if whole else calls:
        lines += writer.lines(call)
        lines += ["torch._dynamo.graph_break()"] if program.is_compiled and breaks_graph(call, graph.layouts) else []
    lines += whole or [f"return [{', '.join(writer.names[name] for name in graph.outputs)}]"]
    constants = {"DEVICE": target.device, "MODEL_SETTINGS": program.description["flags"]}
    constants["LAYOUTS"] = [_layout(graph.layouts[name], array) for name, array in given.items()]
    preparing = _WEIGHTS if graph.constants else "\n    weights = []"
    if graph.constants:
        np.savez_compressed(folder / "weights.npz", *(given[name] for name in graph.constants))
    if private:
        for name, blob in files_of(program.path).items():
            (folder / "model" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "model" / name).write_bytes(blob.data)
        constants |= {"MODEL": program.path.name, "FUNCTION": program.function, "MODULES": {}}
        preparing += _BUILDING
    code = _CODE.format(
        parameters=", ".join(names.values()),
        body="\n".join(f"    {line}" for line in lines),
        preparing=preparing + (compiled.preparing if compiled else ""),
        marking="" if target.device == "cpu" else _MARKING,
    )
    if writer.flattens:
        code += _FLATTENING
    return Loader(code, constants, private)


def _layout(layout: Any, array: Any) -> dict[str, Any]:
    found = {"dtype": layout["dtype"]}
    if placed := layouts.placement(array[..., 0] if "complex" in layout["dtype"] else array, layout):
        found |= {"strides": placed[2], "offset": placed[1]}
    if "lengths" in layout:
        found["lengths"] = layout["lengths"]
    if "scale" in layout:
        found["quantised"] = (layout["scale"], layout["zero_point"])
    return found | ({"device": "cpu"} if layout.get("on_cpu") else {})
