"""A model's steps for one input. A module whose calls do not tell the whole story is traced again as one step."""

from __future__ import absolute_import, division

import contextlib
import copy
import json
import sys

import torch

from ....worker.adapter import BadUsage, describe
from ....worker.hints import Any  # noqa: F401
from . import settings, twin
from .building import seed, weights_of
from .tensors import distance, from_array, is_float, to_array
from .tracer import ROOT, Tracer

# A twin makes these calls where the model does not, or the reverse.
_CONVERSIONS = ("to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda", "contiguous", "reshape")
_DEPARTED = 1e-3


def trace(live, names, arrays, layouts, cautious):
    # type: (Any, list[str], list[Any], list[dict[str, Any]], bool) -> dict[str, Any]
    def run(opaque=(), change=lambda array: array):
        # type: (Any, Any) -> Tracer
        live.reset()
        seed()
        tracer = Tracer(live, live.weights, opaque, failure)
        with _eagerly():
            tracer.run(
                names, [from_array(change(array), layout, live.device) for array, layout in zip(arrays, layouts)]
            )
        return tracer

    failure = "crash" if cautious else None
    try:
        try:
            tracer = run()
        except Exception:
            failure = failure or "error"
            tracer = run()
    except BadUsage:
        raise
    except Exception as error:
        raise BadUsage(
            "The model's own code fails on the inputs %s: %s: %s. Its forward takes (%s). Check --inputs."
            % (", ".join(names), type(error).__name__, describe(error)[:600], ", ".join(live.parameter_names))
        )
    if not tracer.stopped:
        opaque = _computing_unseen(tracer, run) | _unlike_their_twins(tracer, live, names, arrays)
        tracer = run(opaque) if opaque else tracer
    live.reset()
    steps = _with_bodies_inlined(tracer.steps, tracer.outputs + tracer.escaped, tracer.ledger.layouts)
    read = {name for step in steps for name in step["inputs"]}
    return {
        "steps": steps,
        "outputs": tracer.outputs,
        "keys": tracer.keys,
        "parameters": live.parameter_names,
        "escaped": tracer.escaped,
        "layouts": tracer.ledger.layouts,
        "weights": sorted(read.intersection(live.weights)),
        "literals": {name: to_array(value) for _, name, value in tracer.strangers if name in read},
        "stopped": tracer.stopped,
        "tf32": settings.uses_tf32(live.device),
    }


@contextlib.contextmanager
def _eagerly():
    # type: () -> Any
    """torch.compile would try to compile the tracer."""
    if "torch._dynamo" in sys.modules and hasattr(getattr(torch, "compiler", None), "set_stance"):
        with torch.compiler.set_stance("force_eager"):
            yield
    else:
        yield


def _computing_unseen(tracer, run):
    # type: (Tracer, Any) -> set[str]
    """A tensor that no step made is a constant if another input leaves it as it was. Else an extension made it."""
    read = {name for step in tracer.steps for name in step["inputs"]}.union(tracer.outputs)
    if not any(name in read for _, name, _ in tracer.strangers):
        return set()
    try:
        others = run(change=_disturbed).strangers
    except Exception:
        others = []
    again = {(path, name): value for path, name, value in others}
    return {
        path
        for path, name, value in tracer.strangers
        if name in read and ((path, name) not in again or distance(value, again[path, name]))
    }


def _disturbed(array):
    # type: (Any) -> Any
    if array.dtype.kind == "f":
        return (array * 0.875 + 0.03125).astype(array.dtype)
    return array.reshape(-1)[::-1].reshape(array.shape)


def _unlike_their_twins(tracer, live, names, arrays):
    # type: (Tracer, Any, list[str], list[Any]) -> set[str]
    """Modules that ask for a tensor's type or device, and make other calls on the CPU in float64."""
    curious = [frame for frame in tracer.frames if frame.reads_traits and not frame.is_torchs_own]
    if not any(not frame.opaque for frame in curious):
        return set()
    floats = [tensor for frame in tracer.frames for tensor in frame.results if is_float(tensor)]
    double = copy.copy(live)
    double.device = twin.CPU
    live.reset()
    seed()
    try:
        with twin.twinned(live.model, floats[0].dtype if floats else torch.float32), _eagerly():
            other = Tracer(double, weights_of(live.model))
            other.run(names, [twin.widened(from_array(array, {}, twin.CPU)) for array in arrays])
    except Exception:
        return set()
    twins = dict(_numbered(other.frames))
    coarse = settings.uses_tf32(live.device) or any(tensor.element_size() < 4 for tensor in floats)
    found, departed = set(), False
    for key, frame in _numbered(tracer.frames):
        if key not in twins:
            continue
        # Taking a whole block as one step loses detail, so that is done only where the values first part.
        gaps = [] if departed else map(distance, frame.results, twins[key].results)
        parts_here = any(gap > _DEPARTED * (30 if coarse else 1) for gap in gaps)
        departed |= parts_here
        if frame in curious and (parts_here or not frame.has_children) and _calls(frame) != _calls(twins[key]):
            found.add(frame.path)
    return found


def _numbered(frames):
    # type: (list[Any]) -> Any
    counts = {}  # type: dict[str, int]
    for frame in frames:
        counts[frame.path] = counts.get(frame.path, 0) + 1
        yield (frame.path, counts[frame.path]), frame


def _calls(frame):
    # type: (Any) -> list[str]
    def bare(value):
        # type: (Any) -> Any
        if isinstance(value, dict):
            return {key: key in ("tensor", "torch", "device") or bare(inner) for key, inner in value.items()}
        return [bare(item) for item in value] if isinstance(value, list) else value

    steps = [step for step in frame.own_calls if step["op"] not in _CONVERSIONS]
    return [json.dumps([step["call"], bare(step["args"]), bare(step["kwargs"])], sort_keys=True) for step in steps]


def _with_bodies_inlined(steps, wanted, layouts):
    # type: (list[dict[str, Any]], list[str], dict[str, Any]) -> list[dict[str, Any]]
    """A leaf's calls take its place where a tensor inside it matters: others read it, or it may overflow."""
    read = set(wanted).union(name for step in steps for name in step["inputs"])
    result = []  # type: list[dict[str, Any]]
    for step in steps:
        hidden = {name for inner in step.get("body", ()) for name in inner["outputs"]}.difference(step["outputs"])
        # Only the module can leave a fused call out, as a patch or a reference may. Its other tensors are masks.
        may_overflow = not step.get("fused") and any(layouts[name]["dtype"] == "float16" for name in hidden)
        matters = may_overflow or not hidden.isdisjoint(read)
        result += step["body"] if matters else [step]
    return result


def in_training(live):
    # type: (Any) -> list[str]
    """The modules that are in training mode and compute something else for it."""
    found = []
    for path, module in live.model.named_modules():
        kind = getattr(module, "original_name", type(module).__name__)
        drops = getattr(module, "p" if "Dropout" in kind else "dropout", 0)
        matters = "RReLU" in kind or torch.is_tensor(getattr(module, "running_mean", None))
        if getattr(module, "training", False) and (matters or (isinstance(drops, float) and drops > 0)):
            found.append(path or ROOT)
    return found
