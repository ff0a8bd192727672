"""ncnn's `Net` and `Extractor`. Tensors are kept as ncnn has them, with no batch axis."""

from __future__ import absolute_import, division

import os

import numpy as np

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap

_OPTIONS = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage")
_tap, _known = Tap(), Attached()


def install(module):
    # type: (Any) -> None
    usual = module.Option()
    _tap.wrap(module.Net, "load_param", lambda net, protopath: _known.of(net).update(param=str(protopath)))
    _tap.wrap(module.Net, "load_model", lambda net, modelpath: _loaded(net, str(modelpath), usual))
    _tap.wrap(module.Net, "create_extractor", _created)
    _tap.wrap(module.Extractor, "input", _given)
    _tap.wrap(module.Extractor, "extract", _extracted)


def _loaded(net, weights, usual):
    # type: (Any, str, Any) -> None
    settings = {key: str(getattr(net.opt, key)) for key in _OPTIONS if getattr(net.opt, key) != getattr(usual, key)}
    facts = {"device": "vulkan" if getattr(net.opt, "use_vulkan_compute", False) else "cpu", "settings": settings}
    param = _known.of(net).get("param")
    if param is None:
        _known.of(net)["model"] = journal.new_model("ncnn", "a model in memory", **facts)
    else:
        beside = [os.path.relpath(weights, os.path.dirname(os.path.abspath(param)))]
        _known.of(net)["model"] = journal.file_model("ncnn", param, ".param", beside, **facts)


def _created(net):
    # type: (Any) -> Any
    model = _known.of(net).get("model")
    if model is None or not model.wants_more:
        return None
    return lambda extractor: _known.of(extractor).update(model=model, inputs=[], outputs=[])


def _given(extractor, blob, value):
    # type: (Any, Any, Any) -> None
    if _known.has(extractor):
        _known.of(extractor)["inputs"].append(journal.tensor(str(blob), np.array(value)))


def _extracted(extractor, blob, *arguments, **_):
    # type: (Any, Any, *Any, **Any) -> Any
    """One extractor is one call, whose outputs come one by one."""
    if not _known.has(extractor):
        return None
    known = _known.of(extractor)
    if "end" not in known:
        known["end"] = known["model"].begin(known["inputs"])

    def extracted(result):
        # type: (Any) -> None
        value = result[1] if isinstance(result, tuple) else arguments[0]
        known["outputs"].append(journal.tensor(str(blob), np.array(value)))
        known["end"](known["outputs"])

    return known["end"] and extracted
