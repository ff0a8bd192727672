"""PyTorch: the outermost module that is called, eager or scripted."""

from __future__ import absolute_import, division

import os
import sys

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, guarded, note
from . import hook_saving
from .hook_inputs import inputs_of

_known = Attached()
_MOST_KEYS = 6
_MODE_MATTERS = ("Dropout", "BatchNorm", "DropPath", "StochasticDepth", "RReLU")


def install(torch):
    # type: (Any) -> None
    tap = Tap(getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool))
    tap.wrap(torch.nn.Module, "__call__", _called)


def _called(*arguments, **keywords):
    # type: (*Any, **Any) -> Any
    module, arguments = arguments[0], arguments[1:]
    torch, known = sys.modules["torch"], _known.of(module)
    if "first" not in known:
        known["first"] = next(iter(module.parameters()), None)
        known["is_model"] = known["first"] is not None or _is_weightless_model(module)
    if not known["is_model"]:
        return None
    # Weights that are loaded after a warm-up make another model. Those that training moves do not.
    training = getattr(module, "training", False)
    key = "training" if training else _version(known["first"])
    if key in known and not (known[key] and known[key].wants_more):
        return None
    if key not in known and len(known) >= _MOST_KEYS:  # Validation between epochs would save a model each time.
        return None
    fed = inputs_of(torch, module, arguments, keywords)
    if not fed or torch._C._get_tracing_state() or any(_is_symbolic(value) for _, value in fed):
        return None
    if fed[0][1].is_cuda and getattr(torch.cuda, "is_current_stream_capturing", bool)():
        return None  # A copy to the host would spoil the CUDA graph.
    if key not in known:
        known[key] = None  # A failure is not tried again at every call.
        known[key] = _introduce(torch, getattr(module, "_orig_mod", module), fed, arguments, keywords)
    end = known[key] and known[key].begin([_tensor(*leaf) for leaf in fed], by_place=True)
    return end and (lambda result: end([_tensor(*leaf) for leaf in _outputs(torch, result)]))


def _version(parameter):
    # type: (Any) -> int
    try:
        return int(parameter._version)
    except (AttributeError, RuntimeError):
        return 0


def _is_weightless_model(module):
    # type: (Any) -> bool
    """Transforms, losses and activations are modules too."""
    home = type(module).__module__
    is_stock = home.startswith(("torch.nn.", "torchvision.transforms", "torchaudio.transforms"))
    return not is_stock or any(not _is_stock_and_empty(child) for child in module.children())


def _is_stock_and_empty(module):
    # type: (Any) -> bool
    return not module.state_dict() and not _is_weightless_model(module)


def _is_symbolic(value):
    # type: (Any) -> bool
    return type(value).__name__ in ("FakeTensor", "FunctionalTensor") or value.device.type == "meta"


def _outputs(torch, result):
    # type: (Any, Any) -> list[tuple[str, Any]]
    return journal.leaves("" if hasattr(result, "keys") else "output", result, torch.is_tensor)


def _array(value):
    # type: (Any) -> Any
    value = value.detach()
    value = value.dequantize() if getattr(value, "is_quantized", False) else value
    value = (value.to_dense() if value.is_sparse else value).cpu()
    return (value.float() if str(value.dtype).startswith(("torch.bfloat", "torch.float8")) else value).numpy()


def _tensor(name, value):
    # type: (str, Any) -> dict[str, Any]
    facts = {} if value.is_sparse else {"strides": list(value.stride())}  # type: dict[str, Any]
    return journal.tensor(name, _array(value), dtype=str(value.dtype).rpartition(".")[2], **facts)


def _introduce(torch, module, fed, arguments, keywords):
    # type: (Any, Any, Any, Any, dict[str, Any]) -> Any
    caller = sys._getframe(3)
    if caller.f_code.co_name != "__call__" and isinstance(caller.f_locals.get("self"), torch.nn.Module):
        note("The application calls a model's %s(), so its parts were recorded as models." % caller.f_code.co_name)
    stored = journal.leaves("", module.state_dict(), torch.is_tensor)
    model = journal.new_model(
        "torch",
        getattr(module, "original_name", type(module).__name__),
        device=fed[0][1].device.type,
        training=[name or "the model" for name, part in module.named_modules() if _trains(part)],
        weights=guarded("the weights", lambda: [journal.weight(name, _array(value)) for name, value in stored]) or [],
    )
    size = sum(value.numel() * value.element_size() for _, value in stored)
    if model is not None and size <= journal.LARGEST_MODEL:
        name = guarded("the model", hook_saving.save, torch, module, arguments, keywords, model.folder)
        if name and os.path.exists(os.path.join(model.folder, name)):
            model.update(file=name)
    return model


def _trains(module):
    # type: (Any) -> bool
    """In training mode, and of a kind that then computes something else."""
    if not getattr(module, "training", False):
        return False
    kinds = [getattr(module, "original_name", "")] + [kind.__name__ for kind in type(module).__mro__]
    if any(word in kind for kind in kinds for word in _MODE_MATTERS):
        return bool(getattr(module, "p", 1)) and bool(getattr(module, "track_running_stats", True))
    rate = vars(module).get("dropout")
    code = getattr(vars(type(module)).get("forward"), "__code__", None)
    return (isinstance(rate, float) and rate > 0) or "training" in getattr(code, "co_names", ())
