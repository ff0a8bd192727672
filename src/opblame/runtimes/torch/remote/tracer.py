"""One forward, written down as steps.

A step is a call of a function, named after the module that made it, or of a whole module. A leaf module's `body`
holds the calls inside it. A module without a body is opaque: something in it cannot be followed.
"""

from __future__ import absolute_import, division

import re

import numpy as np
import torch

from ....worker.adapter import BadUsage, describe
from ....worker.hints import Any  # noqa: F401
from . import script, settings, twin
from .arguments import Unspeakable, encode, named_tensors_in, tensors_in
from .building import version_of
from .fused import is_fused
from .intercept import ESCAPES, OPERATORS, intercepted
from .ledger import Ledger
from .replay import replay
from .tensors import copy_of, distance, dtype_name, is_float

ROOT = "(model)"
_AUGMENTED = ["__i%s__" % name for name in OPERATORS.split()]
_UNINITIALISED = ("empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "new")


class Stopped(BaseException):
    """A step has no result. It is no Exception, so that the model's own handlers let it by."""


class Frame(object):
    """One call of a module. `call` is its step, or None if its arguments cannot be made again."""

    def __init__(self, path, module):
        # type: (str, Any) -> None
        self.path, self.module = path, module
        self.name = re.sub(r"@\d+", "", path) or ROOT  # an exported program numbers a module's further calls
        self.call = None  # type: dict[str, Any] | None
        self.steps = []  # type: list[dict[str, Any]]
        self.own_calls = []  # type: list[dict[str, Any]]
        self.results = []  # type: list[Any]
        self.before = {}  # type: dict[str, Any]
        self.opaque = self.has_children = self.lets_values_out = self.reads_traits = False
        hooks = [getattr(module, name, None) for name in ("_forward_hooks", "_forward_pre_hooks")]
        self.is_torchs_own = type(module).__module__.startswith("torch.") and not any(hooks)
        self.is_torchs_own &= "forward" not in vars(module)
        self.may_be_leaf = self.is_torchs_own or not list(module.children())


class Tracer(object):
    """Records a model's calls as steps.

    `opaque` are the paths of modules to take whole. `failure` is how the model is known to end, if badly.
    After an "error", a step that raises is done by its twin. After a "crash" all are, as any might be the one.
    """

    def __init__(self, live, weights, opaque=(), failure=None):
        # type: (Any, dict[str, Any], Any, str | None) -> None
        self.busy, self.live, self.weights = True, live, weights
        self._opaque, self._failure = opaque, failure
        self._paths = {id(module): path for path, module in live.modules.items()}
        self._stack, self.frames = [Frame("", live.model)], []  # type: list[Frame], list[Frame]
        self.ledger = Ledger(live.device, self._emit, self._stranger)
        self.strangers = []  # type: list[tuple[str, str, Any]]
        self.escaped = []  # type: list[str]
        self.stopped = ""
        self.keys = []  # type: list[str]
        self._flags = settings.current()
        for name in sorted(weights, reverse=True):
            self.ledger.bind(weights[name], name)

    def run(self, names, tensors):
        # type: (list[str], list[Any]) -> None
        """Sets `steps`, and `outputs`: the names of the tensors in the model's result. `keys` are its own for them."""
        for name, tensor in zip(names, tensors):
            self.ledger.bind(tensor, name)
        args, kwargs = self.live.arguments(names, tensors)
        try:
            with intercepted(self, list(self.live.modules.values())):
                self.busy = False
                try:
                    result = self.live.model(*args, **kwargs)
                finally:
                    self.busy = True
            self.outputs = [self.ledger.name_of(tensor) for tensor in tensors_in(result)]
            self.keys = [key for key, _ in named_tensors_in(result)]
        except Stopped:
            self.outputs = self._stack[-1].steps[-1]["outputs"]
        self.steps = [step for frame in self._stack for step in frame.steps]

    def peek(self):
        # type: () -> None
        if not self.busy:
            self._stack[-1].reads_traits = True

    def function(self, path, function, args, kwargs, owner=None):
        # type: (str, Any, Any, dict[str, Any], str | None) -> Any
        self.busy = True
        try:
            return self._function(path, function, args, kwargs, owner)
        finally:
            self.busy = False

    def _function(self, path, function, args, kwargs, owner):
        # type: (str, Any, Any, dict[str, Any], str | None) -> Any
        frame, parts = self._stack[-1], path.split(".")
        op = parts[2] if parts[0] == "ops" else parts[-2] if parts[-1] == "__get__" else parts[-1]
        given = tensors_in([args, kwargs])
        if op in ESCAPES or op == "_local_scalar_dense":
            if op == "data_ptr":
                frame.opaque |= not frame.is_torchs_own
            else:
                frame.lets_values_out = True
                self.escaped += [self.ledger.name_of(tensor) for tensor in given]
            return function(*args, **kwargs)
        step = self._describe(args, kwargs)
        if step is None:
            frame.opaque |= bool(given)
            return function(*args, **kwargs)
        step.update(op=op, call=path, name=owner or frame.name)
        in_place = (op.endswith("_") and not op.endswith("__")) or op in _AUGMENTED or op == "__setitem__"
        in_place |= kwargs.get("inplace") is True or (parts[0] == "nn" and _says_in_place(function, args))
        written = tensors_in(kwargs.get("out")) or (given[:1] if in_place else [])
        state = _random_state(self.live.device)
        result = self._compute(step, function, args, kwargs, written)
        made = written if op == "__setitem__" else tensors_in(result)
        if all(_among(tensor, given) and not _among(tensor, written) for tensor in made):
            return result
        step.update(writes=[self.ledger.name_of(tensor) for tensor in written], picks=list(range(len(made))))
        step["outputs"] = [self.ledger.bind(t, self.ledger.fresh(step["name"]), _among(t, written)) for t in made]
        if _random_state(self.live.device) != state:
            step["random"] = True
        if op in _UNINITIALISED and not (op == "new" and any(isinstance(arg, list) for arg in args)):
            step["uninitialised"] = True
            frame.opaque |= frame.may_be_leaf and not frame.is_torchs_own
        frame.own_calls.append(step)
        frame.steps.append(step)
        return result

    def _compute(self, step, function, args, kwargs, written):
        # type: (dict[str, Any], Any, Any, dict[str, Any], list[Any]) -> Any
        """Where the target cannot do a step, its float64 twin does, so that the rest of the model is seen too."""
        if self._failure is None:
            return function(*args, **kwargs)
        try:
            if self._failure == "crash":
                return twin.in_place_of(function, args, kwargs, written, self.live.device)
        except Exception:
            pass
        try:
            return function(*args, **kwargs)
        except Exception as error:
            message = describe(error)
        types = sorted({dtype_name(tensor) for tensor in tensors_in([args, kwargs]) if is_float(tensor)})
        if len(types) > 1:
            raise BadUsage(
                "%s is given both %s, and fails: %s. Give --inputs of the type that the model's weights have."
                % (step["name"], " and ".join(types), message[:300].rstrip("."))
            )
        try:
            return twin.in_place_of(function, args, kwargs, written, self.live.device)
        except Exception:
            self.stopped = message
        step.update(outputs=[self.ledger.fresh(step["name"])], picks=[0], writes=[])
        self.ledger.layouts[step["outputs"][0]] = {"dtype": (types or ["float32"])[0]}
        self._stack[-1].steps.append(step)
        raise Stopped

    def _describe(self, args, kwargs):
        # type: (Any, dict[str, Any]) -> dict[str, Any] | None
        inputs = []  # type: list[str]

        def name_of(tensor):
            # type: (Any) -> str
            inputs.append(self.ledger.name_of(tensor))
            return inputs[-1]

        try:
            step = {"args": encode(list(args), name_of, self.live.device)}  # type: dict[str, Any]
            step["kwargs"] = {key: encode(kwargs[key], name_of, self.live.device) for key in sorted(kwargs)}
        except Unspeakable:
            return None
        step["inputs"] = sorted(set(inputs), key=inputs.index)
        context = {"flags": settings.changes(self._flags), "autocast": settings.autocast_type(self.live.device)}
        step.update((key, value) for key, value in context.items() if value)
        return step

    def _emit(self, step):
        # type: (dict[str, Any]) -> None
        self._stack[-1].steps.append(dict(step, name=self._stack[-1].name))

    def _stranger(self, name, value):
        # type: (str, Any) -> None
        self.strangers.append((self._stack[-1].path, name, value))

    def module(self, module, call, args, kwargs):
        # type: (Any, Any, Any, dict[str, Any]) -> Any
        if id(module) not in self._paths:  # made on the spot, so its calls are its maker's
            return call(*args, **kwargs)
        self.busy = True
        frame, given = Frame(self._paths[id(module)], module), tensors_in([args, kwargs])
        frame.call, frame.opaque = self._describe(args, kwargs), frame.path in self._opaque
        if frame.call is not None and frame.may_be_leaf and not frame.is_torchs_own:
            frame.before = {self.ledger.name_of(tensor): copy_of(tensor) for tensor in given}
        versions, state = [version_of(tensor) for tensor in given], _random_state(self.live.device)
        self._stack[-1].has_children = True
        self._stack.append(frame)
        try:
            if script.is_scripted(module) and not frame.opaque:
                result = script.trace(self, frame, call, args, kwargs)
            else:
                self.busy = False
                result = call(*args, **kwargs)
        except Exception:
            self._stack[-2].steps += self._stack.pop().steps  # its caller may catch this and go on
            self.busy = False
            raise
        self.busy = True
        written = [tensor for tensor, version in zip(given, versions) if version_of(tensor) != version]
        self._leave(frame, tensors_in(result), written, _random_state(self.live.device) != state)
        self.busy = False
        return result

    def _leave(self, frame, results, written, random):
        # type: (Frame, list[Any], list[Any], bool) -> None
        is_leaf = frame.may_be_leaf and not frame.has_children
        frame.results = results
        frame.opaque |= is_leaf and not all(map(self.ledger.knows, results))
        frame.opaque |= is_leaf and frame.lets_values_out and not frame.is_torchs_own
        names = [None if frame.opaque else self.ledger.name_of(tensor) for tensor in results]
        parent, step = self._stack[-2], frame.call
        self.frames.append(self._stack.pop())
        if step is None or not (is_leaf or frame.opaque):
            parent.opaque |= frame.opaque
            parent.steps += frame.steps
            return
        made = {name for inner in frame.steps for name in inner["outputs"]}
        read = [name for inner in frame.steps for name in inner["inputs"] if name not in made]
        known = set(self.weights).union(name for _, name, _ in self.strangers)
        if not known.union(step["inputs"]).issuperset(read):  # it reads a tensor that was left for it on the side
            parent.opaque |= frame.opaque
            parent.steps += frame.steps
            return
        step.update(op=type(frame.module).__name__, module=frame.path, name=frame.name, random=random)
        if any(inner.get("fused") or is_fused(inner["op"]) for inner in frame.steps):
            step["fused"] = True
        if any(inner.get("nested") for inner in frame.steps) or any("lengths" in self.ledger.layouts[n] for n in made):
            step["nested"] = True
        if frame.opaque or not (random or self._body_is_whole(frame, names)):
            self.ledger.forget(made)
            step["picks"] = [index for index, tensor in enumerate(results) if not _among(tensor, results[:index])]
            step["writes"] = list(step["inputs"])
            picked = [results[index] for index in step["picks"]]
            step["outputs"] = [self.ledger.bind(t, self.ledger.fresh(step["name"]), _among(t, written)) for t in picked]
        else:
            step["picks"] = [index for index, name in enumerate(names) if name in made and name not in names[:index]]
            step["writes"] = list(step["inputs"]) * any(inner.get("writes") for inner in frame.steps)
            step["inputs"] += sorted(set(read).difference(step["inputs"]), key=read.index)
            step.update(outputs=[names[index] for index in step["picks"]], body=frame.steps)
            if step["op"] == "InterpreterModule":  # every module of an exported program is one
                step["op"] = "+".join(inner["op"] for inner in frame.steps[:3])
        parent.steps += [step] if step["outputs"] else frame.steps

    def _body_is_whole(self, frame, names):
        # type: (Frame, list[Any]) -> bool
        """An extension can write into a tensor unseen. Then the calls that were seen give another result."""
        if frame.is_torchs_own or self._failure == "crash":
            return True
        values = dict(self.weights, **frame.before)
        values.update((name, value) for _, name, value in self.strangers)
        try:
            replay(frame.steps, values, self.live, self.ledger.layouts)
        except Exception:
            return False
        return all(distance(values[name], tensor) < 1e-6 for name, tensor in zip(names, frame.results))


def _among(tensor, others):
    # type: (Any, list[Any]) -> bool
    return any(tensor is other for other in others)


def _says_in_place(function, args):
    # type: (Any, Any) -> bool
    names = getattr(getattr(function, "__code__", None), "co_varnames", ())
    return any(name == "inplace" and value is True for name, value in zip(names, args))


def _random_state(device):
    # type: (Any) -> Any
    states = [torch.get_rng_state()] + ([torch.cuda.get_rng_state()] if device.type == "cuda" else [])
    legacy = np.random.get_state()  # type: Any
    return [state.numpy().tobytes() for state in states], legacy[1][0], legacy[2]
