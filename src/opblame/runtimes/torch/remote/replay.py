"""Runs chosen steps, with the live modules and the strides that the model had."""

from __future__ import absolute_import, division

import functools

import torch

from ....worker.hints import Any  # noqa: F401
from . import public, settings
from .arguments import decode, tensors_in
from .layouts import written_through
from .tensors import copy_of, from_array, to_array


def replay(steps, values, live, layouts, keep=None):
    # type: (list[dict[str, Any]], dict[str, Any], Any, dict[str, Any], Any) -> None
    """Adds each step's outputs to `values`. With `keep`, other tensors are dropped after their last use."""
    last_read = {name: step for step in steps for name in step["inputs"]}
    for step in steps:
        if "views" in step:
            old, new = [to_array(values[name]) for name in step["inputs"]]
            results = [from_array(written_through(old, new, *step["views"]), layouts[step["outputs"][0]], live.device)]
        else:
            results = run_step(step, _callee(step, live), values, live.device)
        values.update(zip(step["outputs"], results))
        for name in step["inputs"] if keep is not None else ():
            if last_read[name] is step and name not in keep:
                values.pop(name, None)


def _callee(step, live):
    # type: (dict[str, Any], Any) -> Any
    if "module" in step:
        return live.modules[step["module"]]
    if step.get("by_module"):
        return getattr(public, step["op"])
    callee = settings.resolve(step["call"])
    # A patch lists the functions that it wraps on the module that calls them.
    for path, wrapper in vars(live.modules.get(step["name"], live.model)).get("wrapped_functions", ()):
        callee = functools.partial(wrapper, callee) if path == step["call"] else callee
    return callee


def run_step(step, callee, values, device, decoder=decode):
    # type: (dict[str, Any], Any, dict[str, Any], Any, Any) -> list[Any]
    """What a step writes is copied first, as other steps may still read it."""
    copies = {name: copy_of(values[name]) for name in step["writes"]}

    def tensor_of(name):
        # type: (str) -> Any
        return copies[name] if name in copies else values[name]

    args = decoder(step["args"], tensor_of, device)
    kwargs = {str(key): decoder(value, tensor_of, device) for key, value in step["kwargs"].items()}
    with settings.applied(step.get("flags", {})):
        if "autocast" in step:
            with torch.autocast(device.type, getattr(torch, step["autocast"])):
                result = callee(*args, **kwargs)
        else:
            result = callee(*args, **kwargs)
    results = tensors_in(args[0] if step["op"] == "__setitem__" else result)
    if step.get("uninitialised"):
        results[0].zero_()
    return [results[index] for index in step["picks"]]
