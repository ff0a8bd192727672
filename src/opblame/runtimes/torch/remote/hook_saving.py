"""Saves a live module as TorchScript. Tracing runs the model again, so a forked process does it, out of sight."""

from __future__ import absolute_import, division

import copy
import os
import signal
import sys
import time
import warnings

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import folder, journal
from ....worker.recorder.tap import guarded, note
from .hook_inputs import inputs_of

_PATIENCE = 120
_NAME = "model.pt"


def save(torch, module, arguments, keywords, home):
    # type: (Any, Any, Any, dict[str, Any], str) -> str
    """The name that the file has in `home`, if it could be made."""
    path = os.path.join(home, _NAME)
    if isinstance(module, torch.jit.ScriptModule):
        module.save(folder.draft_of(path))
        os.rename(folder.draft_of(path), path)
        return _NAME
    module, arguments, keywords = _on_cpu(torch, (module, arguments, keywords))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if child == 0:
        try:
            _go_quiet()
            guarded("the model", _trace, torch, module, arguments, keywords, path)
        finally:
            os._exit(0)
    _wait_for(child)
    return _NAME


def _on_cpu(torch, call):
    # type: (Any, Any) -> Any
    """A fork cannot use the GPU. The copy is made tensor by tensor, so it takes none of the GPU's memory."""
    tables = [table for part in call[0].modules() for table in (part._parameters, part._buffers, vars(part))]
    tensors = [value for table in tables for value in table.values() if torch.is_tensor(value)]
    tensors += [value for _, value in journal.leaves("", call[1:], torch.is_tensor)]
    if all(value.device.type == "cpu" for value in tensors):
        return call
    copies = {}  # type: dict[int, Any]
    for value in tensors:
        moved = value.detach().cpu()
        copies[id(value)] = torch.nn.Parameter(moved, False) if isinstance(value, torch.nn.Parameter) else moved
    return copy.deepcopy(call, copies)


def _go_quiet():
    # type: () -> None
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    sys.stdout = sys.stderr = os.fdopen(nowhere, "w")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.alarm(_PATIENCE)


def _wait_for(child):
    # type: (int) -> None
    started = time.time()
    try:
        status = os.waitpid(child, 0)[1]
    except OSError:  # The application collects its children itself.
        return
    if status:
        note("Tracing the model ended on a signal after %d s, so it was not saved." % (time.time() - started))


def _trace(torch, module, arguments, keywords, path):
    # type: (Any, Any, Any, dict[str, Any], str) -> None
    torch.set_num_threads(1)  # OpenMP's threads did not survive the fork.
    for part in module.modules():  # The application's own hooks may write files or send messages.
        part._forward_hooks.clear()
    tensors = tuple(value for _, value in journal.leaves("", (arguments, keywords), torch.is_tensor))
    if keywords or len(tensors) != len(arguments) or not all(map(torch.is_tensor, arguments)):
        module, tensors = _flattened(torch, module, arguments, keywords)
    try:
        traced = torch.jit.trace(module, tensors, check_trace=False)
    except RuntimeError:  # It returns a mapping or a list.
        module, tensors = _flattened(torch, module, tensors, {})
        traced = torch.jit.trace(module, tensors, check_trace=False)
    traced.save(folder.draft_of(path))
    os.rename(folder.draft_of(path), path)


def _flattened(torch, module, arguments, keywords):
    # type: (Any, Any, Any, dict[str, Any]) -> tuple[Any, Any]
    """A module that takes and returns only tensors, in the order of the recording."""
    examples = tuple(value for _, value in inputs_of(torch, module, arguments, keywords))

    def forward(self, *tensors):
        # type: (Any, *Any) -> Any
        swapped = {id(example): tensor for example, tensor in zip(examples, tensors)}
        given, named = copy.deepcopy((arguments, keywords), swapped)
        return tuple(value for _, value in journal.leaves("", self.model(*given, **named), torch.is_tensor))

    wrapper = type("Recorded", (torch.nn.Module,), {"forward": forward})()
    wrapper.model = module
    return wrapper, examples
