"""Sees what enters and leaves modules in the model's own forward. Reproducers hold a copy of this.

torch.compile traces hooks, and makes what they keep into further outputs of its graphs. So the graphs break where
they did. One graph may serve many blocks, so every module gets the same hook under the same key.
"""

from __future__ import absolute_import, division

import torch

from ....worker.hints import Any  # noqa: F401

_HOOK_KEY = -1


class Watch(object):
    """Hooks for `places`, each a module's path, which of its calls, and "input" or "output"."""

    def __init__(self, modules, places):
        # type: (dict[str, Any], Any) -> None
        self._modules = {path: modules[path] for path, _, _ in places}
        self._seen = {path: {"input": [], "output": []} for path in self._modules}  # type: dict[str, Any]
        for path, module in self._modules.items():
            module.watched = self._seen[path]
            module._forward_pre_hooks[_HOOK_KEY], module._forward_hooks[_HOOK_KEY] = _keep_input, _keep_output

    def at(self, place):
        # type: (Any) -> Any
        path, call, side = place
        kept = self._seen[path][side]
        if call >= len(kept) or kept[call] is None:
            raise RuntimeError("compiled, the model does not call %s as it was traced to" % path)
        return kept[call]

    def close(self):
        # type: () -> None
        for module in self._modules.values():
            del module.watched, module._forward_pre_hooks[_HOOK_KEY], module._forward_hooks[_HOOK_KEY]


def _keep_input(module, args):
    # type: (Any, Any) -> None
    module.watched["input"].append(_first_of(args))


def _keep_output(module, args, result):
    # type: (Any, Any, Any) -> None
    module.watched["output"].append(_first_of(result))


def _first_of(value):
    # type: (Any) -> Any
    """A copy, as the model may overwrite it."""
    first = value[0] if isinstance(value, (tuple, list)) and len(value) else value
    return first.clone() if isinstance(first, torch.Tensor) else None
