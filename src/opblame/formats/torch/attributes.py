"""The plain arguments of a step that is one call, by the names that its kernel gives them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from opblame.formats.torch.kernels import kernel_for
from opblame.formats.torch.program import Step

_Parameters = Mapping[str, inspect.Parameter]


def only_call(step: Step) -> Step | None:
    calls = step.get("body", [step])
    return calls[0] if len(calls) == 1 and "call" in calls[0] else None


def parameters_of(call: Step | None) -> _Parameters:
    """Up to the first that takes any number of arguments."""
    kernel = None if call is None else kernel_for(call["call"])
    found = {}
    for parameter in list(inspect.signature(kernel).parameters.values())[1:] if kernel else ():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            break
        found[parameter.name] = parameter
    return found


def attributes_of(step: Step) -> dict[str, Any]:
    call = only_call(step)
    parameters = parameters_of(call)
    if call is None:
        return {}
    given = {**dict(zip(parameters, call["args"], strict=False)), **call["kwargs"]}
    plain = {name: value.get("tuple") if isinstance(value, dict) else value for name, value in given.items()}
    return {
        name: value for name, value in plain.items() if name in parameters and name != "inplace" and _is_plain(value)
    }


def _is_plain(value: Any) -> bool:
    return all(isinstance(item, int | float | str) for item in (value if isinstance(value, list) else [value]))


def with_attributes(step: Step, attributes: Mapping[str, Any]) -> Step:
    """One that is left out takes its default, if it has one."""
    call, present = only_call(step), attributes_of(step)
    if call is None or attributes == present:
        return step
    parameters = parameters_of(call)
    args, kwargs = list(call["args"]), dict(call["kwargs"])
    for position, (name, parameter) in enumerate(parameters.items()):
        value = attributes.get(name, parameter.default if name in present else parameter.empty)
        if value is parameter.empty or (name in present and value == present[name]):
            continue
        value = {"tuple": list(value)} if isinstance(value, list | tuple) else value
        if position < len(args):
            args[position] = value
        else:
            kwargs[name] = value
    changed = {**call, "args": args, "kwargs": kwargs}
    return {**step, "body": [changed]} if "body" in step else changed
