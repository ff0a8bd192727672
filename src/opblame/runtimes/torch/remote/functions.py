"""A cut as Python functions, which torch.compile can take. The host has spelled each step's `lines`."""

from __future__ import absolute_import, division

import itertools
import sys
import types

import torch

from ....worker.adapter import Refused
from ....worker.hints import Any  # noqa: F401
from . import public, settings
from .arguments import tensors_in
from .building import seed
from .replay import replay
from .tensors import copy_of, distance

_SAME = 1e-4
_MODULE = "opblame_part"


class Functions(object):
    """Each run of steps that the model compiles alike is one function. Those that it leaves eager are replayed.

    Unlike a replay, a function writes in place as the model does: compilers go wrong on just that.
    """

    def __init__(self, live, plan, outputs, backend):
        # type: (Any, dict[str, Any], list[str], Any) -> None
        self._live, self._plan, self._outputs = live, plan, outputs
        self._runs = []  # type: list[Any]
        steps, done = plan["steps"], 0
        for keywords, group in itertools.groupby(steps, lambda step: _keywords_for(step, live, backend)):
            run = list(group)
            done += len(run)
            self._runs.append(self._function(run, steps[done:], keywords) if keywords else (run, None))

    def _function(self, steps, later, keywords):
        # type: (list[dict[str, Any]], list[dict[str, Any]], dict[str, Any]) -> Any
        variable = self._plan["variables"]
        made = [name for step in steps for name in step["outputs"]]
        takes = sorted({name for step in steps for name in step["inputs"]}.difference(made), key=variable.get)
        needed = {name for step in later for name in step["inputs"]}
        gives, shown = [name for name in made if name in needed], [name for name in made if name in self._outputs]
        last_write = max([-1] + [index for index, step in enumerate(steps + later) if step.get("writes")])
        lines = []  # type: list[str]
        for index, step in enumerate(steps):
            lines += step["lines"]
            copy = ".clone()" if index < last_write else ""
            lines += ["shown_{0} = {0}{1}".format(variable[name], copy) for name in step["outputs"] if name in shown]
            if step.get("breaks") and not keywords.get("fullgraph"):
                lines.append("torch._dynamo.graph_break()")
        results = [variable[name] for name in gives] + ["shown_" + variable[name] for name in shown]
        plain = defined([variable[name] for name in takes], lines, results, self._live)
        return steps, (plain, torch.compile(plain, **keywords), takes, gives, shown)

    def run(self, values, compiled=True):
        # type: (dict[str, Any], bool) -> dict[str, Any]
        """The outputs that the steps make. It may overwrite the tensors in `values`."""
        values, before = dict(values), settings.current()
        results = {}  # type: dict[str, Any]
        try:
            for steps, function in self._runs:
                if function is None:
                    replay(steps, values, self._live, self._plan["layouts"])
                    made = (name for step in steps for name in step["outputs"] if name in self._outputs)
                    results.update((name, values[name].clone()) for name in made)
                    continue
                plain, optimised, takes, gives, shown = function
                tensors = (optimised if compiled else plain)(*[values[name] for name in takes])
                values.update(zip(gives, tensors))
                results.update(zip(shown, tensors[len(gives) :]))
        finally:
            _change({key: before[key] for key in settings.changes(before) if key in before})
        return results


def defined(takes, lines, gives, live):
    # type: (list[str], list[str], list[str], Any) -> Any
    body = "\n    ".join(lines + ["return [%s]" % ", ".join(gives)])
    sys.modules[_MODULE] = types.ModuleType(_MODULE)  # Dynamo 2.11 imports a function's module by its name.
    scope = vars(sys.modules[_MODULE])
    scope.update((name, value) for name, value in vars(public).items() if not name.startswith("__"))
    scope.update(MODULES=live.modules, DEVICE=str(live.device), picked=_picked, change=torch.compiler.disable(_change))
    exec(compile("def part(%s):\n    %s\n" % (", ".join(takes), body), "<part>", "exec"), scope)
    return scope["part"]


def fresh_copies(live, values):
    # type: (Any, dict[str, Any]) -> dict[str, Any]
    live.reset()
    return {name: tensor if name in live.weights else copy_of(tensor) for name, tensor in values.items()}


def check_writes(live, plan, values, run):
    # type: (Any, dict[str, Any], dict[str, Any], Any) -> None
    """A cut may part a tensor from its view. What `run` gives, in eager mode, is then wrong by our own fault."""
    if not any(step.get("writes") or "views" in step for step in plan["steps"]):
        return
    seed()
    written = {name: copy_of(tensor) for name, tensor in run(fresh_copies(live, values)).items()}
    seed()
    replayed = fresh_copies(live, values)
    replay(plan["steps"], replayed, live, plan["layouts"])
    live.reset()
    if any(distance(tensor, replayed[name]) > _SAME for name, tensor in written.items()):
        raise Refused("opblame cannot make a function of this cut, as it parts tensors that share their memory")


def _keywords_for(step, live, backend):
    # type: (dict[str, Any], Any, Any) -> Any
    # Only a replay calls the functions that a patch has put in place of a module's.
    if "module" not in step and "wrapped_functions" in vars(live.modules.get(step["name"], live.model)):
        return None
    return live.compilers.keywords_at(step["name"], backend)


def _picked(result, picks):
    # type: (Any, list[int]) -> list[Any]
    tensors = [result] if isinstance(result, torch.Tensor) else tensors_in(result)
    return [tensors[index] for index in picks]


def _change(flags):
    # type: (dict[str, Any]) -> None
    for key, value in flags.items():
        settings.write(key, value)
