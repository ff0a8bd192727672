"""The tensors that a module is called with, under the names of its `forward`."""

from __future__ import absolute_import, division

import inspect

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal


def inputs_of(torch, module, arguments, keywords):
    # type: (Any, Any, Any, dict[str, Any]) -> list[tuple[str, Any]]
    names = _parameter_names(getattr(module, "_orig_mod", module).forward)
    names += ["input_%d" % place for place in range(len(names), len(arguments))]
    order = names + sorted(keywords)
    given = list(zip(names, arguments)) + sorted(keywords.items(), key=lambda pair: order.index(pair[0]))
    return [leaf for name, value in given for leaf in journal.leaves(name, value, torch.is_tensor)]


def _parameter_names(forward):
    # type: (Any) -> list[str]
    try:
        if hasattr(forward, "schema"):
            return [argument.name for argument in forward.schema.arguments[1:]]
        return list((getattr(inspect, "getfullargspec", None) or vars(inspect)["getargspec"])(forward).args[1:])
    except (AttributeError, TypeError, ValueError):
        return []
