"""What this release's Inductor can be told to leave out."""

from __future__ import absolute_import, division

import importlib
import inspect
import re

from ....worker.hints import Any  # noqa: F401
from . import settings

# Passes that run through this class have a name, by which `disabled_passes` and PyTorch's own bisector know them.
_NAMED = re.compile(r'GraphTransformObserver\(\s*\w+,\s*f?"(\w+)(\{i\})?"')
_PATTERN_GROUPS = 3


def compiler_facts(live, flags, keys):
    # type: (Any, dict[str, Any], list[str]) -> dict[str, Any]
    """The back ends in use, and Inductor's passes in running order, with the present values of the settings `keys`."""
    backend = flags.get("compile")
    own = [each["backend"] for each in live.compilers.keywords.values()] if live and backend is None else []
    names = [backend] if backend else [getattr(each, "__name__", None) or str(each) for each in own]
    if not names:
        return {"backends": []}
    present = {key: flags.get(key, settings.read(key)) for key in keys}
    return {"backends": sorted(set(names)), "settings": present, "passes": _passes() if "inductor" in names else []}


def _passes():
    # type: () -> list[str]
    """They are read from the source, since none runs where the compiled graph comes from the cache."""
    found = []  # type: list[str]
    for stage in ("pre_grad", "joint_graph", "post_grad"):
        try:
            source = inspect.getsource(importlib.import_module("torch._inductor.fx_passes." + stage))
        except (ImportError, EnvironmentError):
            continue
        for name, numbered in _NAMED.findall(source):
            found += [name + str(index) for index in range(_PATTERN_GROUPS)] if numbered else [name]
    return sorted(set(found), key=found.index)
