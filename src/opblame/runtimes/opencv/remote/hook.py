"""OpenCV's `Net`, where it was read from ONNX: `setInput` and `forward`."""

from __future__ import absolute_import, division

import numpy as np

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, note
from ...onnxruntime.remote.hook import onnx_model

_METHODS = ("enableFusion", "enableWinograd", "setPreferableBackend", "setPreferableTarget")
_tap, _known = Tap(), Attached()


def install(module):
    # type: (Any) -> None
    if not hasattr(module, "dnn_Net"):
        return
    _tap.wrap(module.dnn, "readNetFromONNX", _read)
    _tap.wrap(module.dnn, "readNet", _read_any)
    _tap.wrap(module.dnn_Net, "setInput", _given)
    _tap.wrap(module.dnn_Net, "forward", _forwarded)
    for method in _METHODS:
        _tap.wrap(module.dnn_Net, method, lambda net, value, method=method: _set(net, method, value))


def _read(*arguments, **keywords):
    # type: (*Any, **Any) -> Any
    source = arguments[0] if arguments else keywords.get("onnxFile", keywords.get("buffer"))  # type: Any
    model = onnx_model("opencv", source.tobytes() if hasattr(source, "tobytes") else source, device="cpu")
    return lambda net: model and _known.of(net).update(model=model, inputs={}, settings={})


def _read_any(model, *_, **__):
    # type: (Any, *Any, **Any) -> Any
    if str(model).lower().endswith(".onnx"):
        return _read(model)
    note("An OpenCV network that was not read from an .onnx file was left out.")
    return None


def _set(net, method, value):
    # type: (Any, str, Any) -> None
    if _known.has(net):
        _known.of(net)["settings"][method] = str(value)
        _known.of(net)["model"].update(settings=_known.of(net)["settings"])


def _given(net, blob, name="", scalefactor=1.0, mean=0):
    # type: (Any, Any, str, float, Any) -> None
    """Keeps what the first layer gets, which is scaled and shifted by channel."""
    if _known.has(net) and _known.of(net)["model"].wants_more:
        blob = np.array(blob)
        if scalefactor != 1 or np.any(mean):
            means = np.pad(np.ravel(mean), (0, blob.shape[1]), "constant")[: blob.shape[1]]
            blob = np.float32((blob - means.reshape([-1] + [1] * (blob.ndim - 2))) * scalefactor)
        _known.of(net)["inputs"][name or "input"] = blob


def _forwarded(net, *arguments, **keywords):
    # type: (Any, *Any, **Any) -> Any
    if not (_known.has(net) and _known.of(net)["model"].wants_more):
        return None
    end = _known.of(net)["model"].begin([journal.tensor(*each) for each in _known.of(net)["inputs"].items()])
    asked = arguments[0] if arguments else keywords.get("outBlobNames", keywords.get("outputName", ""))
    is_list = isinstance(asked, (list, tuple))
    names = list(asked) if is_list else [asked or net.getUnconnectedOutLayersNames()[-1]]
    return end and (lambda made: end([journal.tensor(*each) for each in zip(names, made if is_list else [made])]))
