"""From the user's file to a live model."""

from __future__ import absolute_import, division

import importlib
import inspect
import io
import os
import random
import shutil
import sys
import tempfile
import traceback
import types
import zipfile
import zlib

import numpy as np
import torch

from ....worker.adapter import BadUsage, describe, unknown
from ....worker.hints import Any  # noqa: F401
from . import pretrained, settings
from .arguments import tensors_in
from .compilers import Compilers
from .tensors import to_array

# Python 2 empties the globals of a module that is replaced, while an earlier model still uses them.
_imported = []  # type: list[Any]


class Live(object):
    """A model on its device. `flags` are the settings that its file changed; `example` is an exported one's input."""

    def __init__(self, source, job, device, patch=None):
        # type: (dict[str, Any], str, Any, str | None) -> None
        folder = source.get("folder") or _kept(job)
        path, before = os.path.join(folder, source["entry"]), settings.current()
        self.device, self.example = device, None  # type: Any, Any
        self.input_names = []  # type: list[str]
        self.declared = []  # type: list[Any]
        self.widened = {}  # type: dict[int, Any]
        self._is_pretrained = os.path.basename(path) == "config.json"
        seed()
        try:
            self.model = self._load(path, source.get("function"))
            # Loading has placed a TorchScript file, and in PyTorch 1.0 it cannot be moved.
            if path.endswith(".py") or not isinstance(self.model, torch.jit.ScriptModule):
                self.model = self.model.to(device)
        except BadUsage:
            raise
        except (Exception, SystemExit) as error:
            raise BadUsage(_failure(error, path))
        self.compilers = Compilers(self.model)
        self.model = self.compilers.model
        lazy = [name for name, module in self.model.named_modules() if hasattr(module, "_initialize_hook")]
        if lazy:
            raise BadUsage("The lazy module '%s' has no weights yet. Run the model once before returning it." % lazy[0])
        self.parameter_names = self._read_parameter_names()  # before a patch hides them
        self.required = self._read_required()
        if patch is not None:
            scope = {"__name__": "patch"}  # type: dict[str, Any]
            exec(compile(patch, "patch.py", "exec", 0, True), scope)
            self.compilers = Compilers(scope["apply"](self.compilers.put_back()))
            self.model = self.compilers.model
        self.flags = settings.changes(before)
        for key in self.flags:  # they are put back for each job, under the target's own
            settings.write(key, before.get(key))
        self.modules = dict(self.model.named_modules())
        self.weights = weights_of(self.model)
        self._state = _State(self.model)

    def _load(self, path, function):
        # type: (str, str | None) -> Any
        if path.endswith(".py"):
            return _build(path, function)
        if self._is_pretrained:
            model, self.declared = pretrained.load(os.path.dirname(path))
            return model
        names = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else []
        if not any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
            if any(name.endswith(("/constants.pkl", "/model.json")) for name in names):
                return torch.jit.load(path, map_location=self.device)
            raise BadUsage(
                "%s is neither TorchScript nor an exported program. If it holds weights, write a function that makes "
                "the model and loads them, and name it as file.py:function." % os.path.basename(path)
            )
        program = importlib.import_module("torch.export").load(path)
        if self.device.type != "cpu":
            program = importlib.import_module("torch.export.passes").move_to_device_pass(program, str(self.device))
        self.example = program.example_inputs
        self.input_names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
        return torch.export.unflatten(program)

    def _read_parameter_names(self):
        # type: () -> list[str]
        forward = self.model.forward
        if hasattr(forward, "schema"):
            return [argument.name for argument in forward.schema.arguments[1:]]
        try:
            if hasattr(inspect, "signature"):
                return list(inspect.signature(forward).parameters)
            return list(vars(inspect)["getargspec"](forward).args[1:])
        except (TypeError, ValueError):
            return []

    def _read_required(self):
        # type: () -> list[str]
        try:
            parameters = inspect.signature(self.model.forward).parameters.values()
        except (AttributeError, TypeError, ValueError):
            return []
        return [each.name for each in parameters if each.default is each.empty and "VAR_" not in each.kind.name]

    def arguments(self, names, tensors):
        # type: (list[str], list[Any]) -> tuple[list[Any], dict[str, Any]]
        """By keyword where `forward` knows every name, else in order."""
        if self.example is not None:
            pytree = importlib.import_module("torch.utils._pytree")
            leaves, nest = pytree.tree_flatten(self.example)
            given = iter(tensors)
            args, kwargs = pytree.tree_unflatten([next(given) if torch.is_tensor(x) else x for x in leaves], nest)
            return list(args), kwargs
        if self._is_pretrained:
            return [], dict(zip(names, tensors))
        known = self.parameter_names
        if not set(names) <= set(known):
            return tensors, {}
        by_name = dict(zip(names, tensors))
        leading = next((index for index, name in enumerate(known) if name not in by_name), len(known))
        return [by_name.pop(name) for name in known[:leading]], by_name

    def reset(self):
        # type: () -> None
        self._state.restore()

    def digests(self):
        # type: () -> dict[str, str]
        stored = self.model.state_dict().items()
        arrays = ((name, to_array(tensor)) for name, value in stored for tensor in tensors_in(value)[:1])
        return {
            name: "%s%s %08x" % (array.dtype.name, list(array.shape), zlib.crc32(array.tobytes()) & 0xFFFFFFFF)
            for name, array in arrays
            if not name.endswith("num_batches_tracked")
        }


class _State(object):
    """What a forward may change. It is put back before each run, or a model with a memory would look unstable."""

    def __init__(self, model):
        # type: (Any) -> None
        plain = [module for module in model.modules() if isinstance(module._buffers, dict)]
        self._tables = [(table, dict(table)) for module in plain for table in (vars(module), module._buffers)]
        self._training = any(getattr(module, "training", False) for module in plain)
        kept = [value for _, was in self._tables for value in was.values() if torch.is_tensor(value)]
        self._tensors = [[tensor, tensor.detach().clone(), version_of(tensor)] for tensor in kept]  # type: Any

    def restore(self):
        # type: () -> None
        for table, was in self._tables:
            if len(table) != len(was):
                table.clear()
            table.update(was)
        for entry in self._tensors:
            tensor, value, version = entry
            # Batch norm's running statistics change without counting as a write.
            if version_of(tensor) != version or (self._training and tensor.dim() == 1):
                tensor.data.copy_(value)
                entry[2] = version_of(tensor)


def version_of(tensor):
    # type: (Any) -> int
    try:
        return int(tensor._version)
    except RuntimeError:  # made in inference mode
        return 0


def weights_of(model):
    # type: (Any) -> dict[str, Any]
    """Parameters, buffers, and tensors that are plain attributes."""
    found = {}
    for path, module in model.named_modules():
        for table in (module._parameters, module._buffers, vars(module)):
            for name, value in table.items():
                if torch.is_tensor(value):
                    found[(path + "." if path else "") + name] = value
    return found


def seed():
    # type: () -> None
    """So that a model with freshly drawn weights is the same model after a restart."""
    for seeder in (random.seed, np.random.seed, torch.manual_seed):
        seeder(0)


def _kept(job):
    # type: (str) -> str
    """The job's folder is emptied for the next job, and a model may read its files later."""
    folder = os.path.join(tempfile.mkdtemp(), "model")
    shutil.copytree(job, folder)
    return folder


def _build(path, function):
    # type: (str, str | None) -> Any
    try:
        return _call(path, function)
    except EnvironmentError:  # its paths may be relative to its own folder
        if os.getcwd() == os.path.dirname(path):
            raise
        os.chdir(os.path.dirname(path))
        seed()
        return _call(path, function)


def _call(path, function):
    # type: (str, str | None) -> Any
    module, name = _import(path), os.path.basename(path)
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    if function is None:
        raise BadUsage("Name the function that makes the model, as in %s:%s." % (name, (own or ["build"])[-1]))
    found = module  # type: Any
    for part in function.split("."):
        if not hasattr(found, part):
            raise unknown("%s has no function" % name, function, own or ["none"])
        found = getattr(found, part)
    model = found if isinstance(found, torch.nn.Module) else found()
    if not isinstance(model, torch.nn.Module):
        raise BadUsage("%s:%s returns a %s. It must return a torch.nn.Module." % (name, function, type(model).__name__))
    return model


def _import(path):
    # type: (str) -> Any
    sys.dont_write_bytecode = True
    sys.argv = [path]
    root, package = os.path.dirname(path), []  # type: str, list[str]
    sys.path.insert(0, root)
    while os.path.exists(os.path.join(root, "__init__.py")) and os.path.dirname(root) != root:
        root, last = os.path.split(root)
        package.insert(0, last)
    sys.path.insert(1, root)
    stem = os.path.splitext(os.path.basename(path))[0]
    name = ".".join(package + [stem])
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) != path:
        name += "_model"
    module = sys.modules[name] = types.ModuleType(str(name))
    _imported.append(module)
    vars(module).update(__file__=path, __package__=".".join(package) or None)
    if package:
        importlib.import_module(".".join(package))
    with io.open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", 0, True), vars(module))
    return module


def _failure(error, path):
    # type: (BaseException, str) -> str
    own = [frame for frame in traceback.extract_tb(sys.exc_info()[2]) if frame[0].startswith(os.path.dirname(path))]
    place = " at %s line %d" % (os.path.basename(own[-1][0]), own[-1][1]) if own else ""
    advice = "Check that it builds with the target's Python"
    if isinstance(error, ImportError):
        advice = "Choose a Python that has it with --python"
    return "Making the model from %s failed%s on torch %s: %s: %s. %s." % (
        os.path.basename(path),
        place,
        torch.__version__,
        type(error).__name__,
        describe(error).rstrip(".")[:600],
        advice,
    )
