"""TFLite's interpreter, under each of its names: `invoke` and signature runners."""

from __future__ import absolute_import, division

import json
import os

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, note

DELEGATES = "experimental_delegates"
_tap, _known = Tap(), Attached()


def install(module):
    # type: (Any) -> None
    if hasattr(module, "Delegate"):
        _tap.wrap(module.Delegate, "__init__", _delegate_created)
    _tap.wrap(module.Interpreter, "__init__", _created)
    _tap.wrap(module.Interpreter, "invoke", _invoked)
    _tap.wrap(getattr(module, "SignatureRunner", module), "__call__", _signature_called)


def _delegate_created(delegate, library, options=None):
    # type: (Any, Any, Any) -> None
    """A path is made absolute. A bare name is for the loader to search for."""
    path = os.path.abspath(str(library)) if os.path.dirname(str(library)) else str(library)
    texts = {str(key): str(value) for key, value in (options or {}).items()}
    _known.of(delegate)["setting"] = {"library": path, "options": texts}


def _created(interpreter, model_path=None, model_content=None, experimental_delegates=None, *_, **__):
    # type: (Any, Any, Any, Any, *Any, **Any) -> None
    delegates = [_known.of(each).get("setting") for each in experimental_delegates or ()]
    if None in delegates:
        note("A TFLite delegate was not made by load_delegate, and is left out of the recorded settings.")
    facts = (
        {"settings": {DELEGATES: json.dumps(list(filter(None, delegates)), sort_keys=True)}} if any(delegates) else {}
    )
    source = str(model_path) if model_path else bytearray(model_content)
    _known.of(interpreter)["model"] = journal.file_model("tflite", source, ".tflite", device="cpu", **facts)


def _tensor(detail, value):
    # type: (dict[str, Any], Any) -> dict[str, Any]
    scale, zero = detail.get("quantization", (0, 0))
    facts = {"quantization": [float(scale), int(zero)]} if scale else {}
    return journal.tensor(detail["name"], value, **facts)


def _invoked(interpreter):
    # type: (Any) -> Any
    model = _known.of(interpreter).get("model")
    if model is None or not model.wants_more:
        return None

    def read(details):
        # type: (Any) -> list[dict[str, Any]]
        return [_tensor(detail, interpreter.get_tensor(detail["index"])) for detail in details]

    end = model.begin(read(interpreter.get_input_details()), by_place=True)
    return end and (lambda _: end(read(interpreter.get_output_details())))


def _signature_called(*runner, **fed):
    # type: (*Any, **Any) -> Any
    model = _known.of(runner[0]._interpreter).get("model")
    if model is None or not model.wants_more:
        return None
    inputs, outputs = runner[0].get_input_details(), runner[0].get_output_details()
    end = model.begin([_tensor(inputs[key], fed[key]) for key in sorted(fed, key=lambda key: inputs[key]["index"])])
    return end and (lambda results: end([_tensor(outputs[key], results[key]) for key in sorted(results)]))
