"""One trial inside the process that holds the runtime."""

from __future__ import absolute_import, division

import hashlib
import io
import os

import numpy as np

from . import markers, packing
from .adapter import Built, Crashed, Model, Refused
from .hints import Any  # noqa: F401
from .repeats import Repeats, copied
from .sketch import Sketched, has_levels, low_bits, sketch


class Held(object):
    """Tensors kept from one trial for the next. They are on disk, so that they outlive a crash."""

    def __init__(self, folder):
        # type: (str) -> None
        self.folder = folder

    def _path(self, name):
        # type: (Any) -> str
        data = name if isinstance(name, bytes) else name.encode("utf-8")
        return os.path.join(self.folder, hashlib.sha256(data).hexdigest())

    def get(self, name):
        # type: (str) -> Any
        if not os.path.exists(self._path(name)):
            raise KeyError("the last trial did not hold %s" % name)
        with io.open(self._path(name), "rb", 0) as file:
            return packing.receive(file)

    def replace(self, tensors):
        # type: (dict[str, Any]) -> None
        for entry in os.listdir(self.folder):
            os.remove(os.path.join(self.folder, entry))
        for name, value in tensors.items():
            with io.open(self._path(name), "wb", 0) as file:
                packing.send(file, value)


class Caller(object):
    """Calls one session with step after step."""

    def __init__(self, adapter, request, folder, heartbeat):
        # type: (Any, dict[str, Any], str, Any) -> None
        self.adapter, self.request, self.folder, self.heartbeat = adapter, request, folder, heartbeat
        self.session = None  # type: Any
        self._shapes = None  # type: Any
        self._state = {}  # type: dict[str, Any]

    def call(self, tensors, runs, spare_seconds):
        # type: (dict[str, Any], int, float) -> Repeats
        tensors = dict(list(self._state.items()) + list(tensors.items()))
        feeds = {self.request["inputs"].get(name, name): value for name, value in tensors.items()}
        shapes = {name: getattr(value, "shape", None) for name, value in feeds.items()}
        if self.session is None or (self.adapter.loads_for_shapes and shapes != self._shapes):
            self._load(feeds)
            self._shapes = shapes
        repeats = Repeats(lambda: self._run(feeds), runs, spare_seconds)
        for name, value in zip(self.request["names"], repeats.first):
            if name in self.request["carry"]:
                fed = self.request["carry"][name]
                self._state[fed] = copied(value) if getattr(value, "size", 1) else tensors[fed]
        return repeats

    def _load(self, feeds):
        # type: (dict[str, Any]) -> None
        request, old, self.session = self.request, self.session, None
        if old is not None:
            old.close()
        path = os.path.join(self.folder, request["entry"])
        model = Model(request["format"], self.folder, path, request["outputs"], request["arguments"], feeds)
        only_sketched = set(request["sketch"]).difference(request["hold"])
        model.sketched = [output for output, name in zip(model.outputs, request["names"]) if name in only_sketched]
        self.session = self.adapter.load(model, request["settings"], request["options"])

    def _run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        self.heartbeat()
        outputs, names = list(self.session.run(dict(feeds))), self.request["names"]
        if len(outputs) != len(names):
            raise AssertionError("the adapter gave %d outputs for %d names" % (len(outputs), len(names)))
        return outputs


def run_trial(adapter, request, folder, held, heartbeat):
    # type: (Any, dict[str, Any], str, Held, Any) -> dict[str, Any]
    tensors = dict(request["steps"][-1])
    tensors.update((name, held.get(name)) for name in request["held"])
    caller, names, earlier = Caller(adapter, request, folder, heartbeat), request["names"], []

    def to_sketch(index):
        # type: (int) -> set[str]
        return set(request["carry"] if index < request["sketched_steps"] else ())

    try:
        with markers.marked_heap(request["options"].get("marker")):
            for index, step in enumerate(request["steps"][:-1]):
                if request["every_step"]:
                    repeats = caller.call(step, request["runs"], request["spare_seconds"])
                    repeats.first = copied(repeats.first)
                    earlier.append(_reply(caller.session, repeats, names, to_sketch(index)))
                else:
                    caller.call(step, 1, 0.0)
            repeats = caller.call(tensors, request["runs"], request["spare_seconds"])
    except Crashed as error:
        reply = {"status": "crashed", "message": error.args[0], "signal": error.args[1]}  # type: dict[str, Any]
    except (Refused, Built) as error:
        details = dict(error.args[1]) if error.args[1:] else {}
        details["stage"] = "load" if caller.session is None else "run"
        status = "built" if isinstance(error, Built) else "refused"
        reply = {"status": status, "message": error.args[0], "details": details}
    else:
        tensors.update(zip(names, repeats.first))
        held.replace({name: tensors[name] for name in request["hold"]})
        sketched = to_sketch(len(request["steps"]) - 1).union(request["sketch"])
        reply = dict(_reply(caller.session, repeats, names, sketched), earlier=earlier)
        reply["low_bits"] = {
            name: low_bits(tensors[name]) for name in request["sketch"] if has_levels(tensors.get(name))
        }
    # The caller closes the session once the reply is sent: the outputs may be views of its memory.
    reply["session"] = caller.session
    return reply


def _reply(session, repeats, names, to_sketch):
    # type: (Any, Repeats, list[str], set[str]) -> dict[str, Any]
    sketched = {
        name: value if isinstance(value, Sketched) else Sketched(sketch(value), list(value.shape), value.dtype.name)
        for name, value in zip(names, repeats.first)
        if isinstance(value, Sketched)
        or (name in to_sketch and isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
    }
    details = dict(session.details)
    if sketched:
        details["sketched"] = {name: value.shape for name, value in sketched.items()}
    if repeats.unstable:
        details["unstable"] = [names[index] for index in sorted(repeats.unstable)]
    whole = [index for index, name in enumerate(names) if name not in sketched]
    unstable = [index for index in whole if index in repeats.unstable]
    return {
        "status": "ran",
        "tensors": {names[index]: repeats.first[index] for index in whole},
        # The host fills in the outputs that never changed.
        "variants": [{names[index]: variant[index] for index in unstable} for variant in repeats.variants],
        "sketches": {name: value.sketch for name, value in sketched.items()},
        "runs": repeats.runs,
        "unlike_first": repeats.unlike_first,
        "seconds": repeats.seconds,
        "precision": dict(session.precision),
        "details": details,
    }
