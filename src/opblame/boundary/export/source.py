"""The original model, in a worker of its own."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, cast

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.judge.replay import Replay
from opblame.model.graph import Graph
from opblame.model.load import Model, Worker, format_of, load_model, split_function
from opblame.model.plugins import format_named
from opblame.model.trace import trace_of
from opblame.model.trial import Outcome
from opblame.request import Request, Side
from opblame.targets.connect import connect
from opblame.targets.stand_in import StandIns
from opblame.targets.target import Target


@dataclass(frozen=True)
class OpenedOriginal:
    """The original, loaded. `replay.target` runs it, or refuses everything if it needs no framework."""

    model: Model
    replay: Replay


class _Nobody:
    runtime = label = ""

    def run(self, *arguments: Any, **options: Any) -> Outcome:
        return Outcome(status="refused")


def original_format(request: Request) -> str | None:
    """The format of an --original that is not the model's own. An engine's original is diagnosed in its place."""
    if request.original is None:
        return None
    ours, theirs = (format_of(split_function(each)[0]) for each in (request.model, request.original))
    return None if ours == theirs or format_named(ours).sealed else theirs


def open_source(
    request: Request, target: Target, home: Target | None, clock: Clock, stack: ExitStack
) -> OpenedOriginal:
    assert request.original is not None
    path = split_function(request.original)[0]
    format = format_named(format_of(path))
    if format.sealed:
        raise UsageError(
            f"Nothing is exported from {format.title}. Give {path} as the model, and its source as --original."
        )
    needs_its_framework = format.is_program or (format.needs_home and format.needs_home.get()(path))
    if home is None and needs_its_framework and (runtime := format.home):
        if importlib.util.find_spec(runtime) is None:
            raise UsageError(
                f"The original needs {format.title}, which opblame's own Python lacks. Name a Python that has it: "
                f"--reference {runtime} --reference-python EXE. Or have one built: --reference {runtime}==VERSION."
            )
        home = stack.enter_context(connect(Side(spec=runtime), clock, request.progress))
    worker: Worker = home or cast(Worker, _Nobody())
    request.progress("Loading the original")
    model = load_model(request.original, (), worker)
    if model.takes_any_names:
        model = replace(model, inputs=())
    stand_ins = StandIns(target, clock, stack)
    return OpenedOriginal(model, Replay(worker, None, lambda graph: None if home else stand_ins(graph), clock))


def results_of(graph: Graph) -> list[str]:
    """What the model returns. An eager model's graph also ends at each tensor whose value Python read."""
    read = trace_of(graph).read_by_python
    return [name for name in graph.outputs if name not in read]


def named_results(model: Model, graph: Graph) -> Mapping[str, str]:
    """The results by the names that the model's user knows them by. An eager model's tensors have only opblame's."""
    if (named := trace_of(graph).named_outputs) is not None:
        return named
    return model.named_outputs or {name: name for name in graph.outputs}
