"""A model, or a cut of it, as a module that takes and gives a flat list of tensors."""

from __future__ import absolute_import, division

import re

import torch

from ....worker.hints import Any  # noqa: F401
from ...torch.remote.arguments import tensors_in
from ...torch.remote.functions import defined
from ...torch.remote.tracer import ROOT


class Whole(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, live, forward):
        # type: (Any, dict[str, Any]) -> None
        torch.nn.Module.__init__(self)
        self.model, self._arguments = live.model, live.arguments
        self._inputs, self.outputs, self._picks = forward["inputs"], list(forward["picks"]), forward["picks"]

    def forward(self, *tensors):
        # type: (*Any) -> list[Any]
        args, kwargs = self._arguments(self._inputs, list(tensors))
        results = tensors_in(self.model(*args, **kwargs))
        return [results[self._picks[name]] for name in self.outputs]

    def name_of(self, path):
        # type: (str) -> str
        return re.sub(r"@\d+", "", path.partition(".")[2]) or ROOT


class Cut(torch.nn.Module):  # type: ignore[misc]
    """Each step is a module, so that the exported graph says which one each of its calls came from."""

    def __init__(self, live, plan, constants, inputs, outputs):
        # type: (Any, dict[str, Any], dict[str, Any], list[str], list[str]) -> None
        torch.nn.Module.__init__(self)
        self._plan, self._inputs, self._constants = plan["steps"], inputs, list(constants)
        made = {name for step in self._plan for name in step["outputs"]}
        self.outputs = [name for name in outputs if name in made]
        self.steps = torch.nn.ModuleList(_Step(live, step, plan["variables"]) for step in self._plan)
        for index, tensor in enumerate(constants.values()):
            self.register_buffer("constant%d" % index, tensor.detach().contiguous())

    def forward(self, *tensors):
        # type: (*Any) -> list[Any]
        values = dict(zip(self._inputs, tensors))
        values.update((name, getattr(self, "constant%d" % index)) for index, name in enumerate(self._constants))
        if any(step.get("writes") for step in self._plan):  # or the program would give its inputs back
            values.update((name, values[name].clone()) for name in self._inputs)
        shown = {}
        for index, (step, module) in enumerate(zip(self._plan, self.steps)):
            values.update(zip(step["outputs"], module(*[values[name] for name in step["inputs"]])))
            is_written = any(later.get("writes") for later in self._plan[index + 1 :])
            for name in set(step["outputs"]).intersection(self.outputs):
                shown[name] = values[name].clone() if is_written else values[name]
        return [shown[name] for name in self.outputs]

    def name_of(self, path):
        # type: (str) -> str | None
        return self._plan[int(path.split(".")[1])]["name"] if path else None


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, live, step, variable):
        # type: (Any, dict[str, Any], dict[str, str]) -> None
        torch.nn.Module.__init__(self)
        self.module = live.modules[step["module"]] if "module" in step else None
        takes = ["_%d" % index for index in range(len(step["inputs"]))]  # a step may read one tensor twice
        lines = ["%s = %s" % (variable[name], each) for name, each in zip(step["inputs"], takes)] + step["lines"]
        self._function = defined(takes, lines, [variable[name] for name in step["outputs"]], live)

    def forward(self, *tensors):
        # type: (*Any) -> Any
        return self._function(*tensors)
