"""Reading a TFLite file."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from opblame.errors import UsageError
from opblame.formats.tflite.schema import schema
from opblame.model.graph import Graph
from opblame.model.load import Model, Source, Variables
from opblame.model.topology import narrowed

schema()  # Says how to install the extra, before the imports below can fail for lack of it.

from opblame.formats.tflite.graph import TfliteGraph  # noqa: E402
from opblame.formats.tflite.reading import Unreadable, parse  # noqa: E402
from opblame.formats.tflite.variables import Unrolled, has_variables  # noqa: E402


def load(source: Source) -> Model:
    graph = read(source.path)
    others = [each.key.decode(errors="replace") for each in graph.document.signatures if each.subgraph and each.key]
    notes = [f"Only the model's first subgraph was examined, and not its signatures {', '.join(others)}."]
    model = Model.of(narrowed(graph, source.outputs), notes if others else ())
    return (
        replace(model, variables=partial(_variables, graph, source.outputs)) if has_variables(graph.document) else model
    )


def _variables(graph: TfliteGraph, outputs: Sequence[str]) -> Variables:
    if outputs:
        raise UsageError("--outputs would cut away the ops that change the model's variables. Leave it or --steps out.")
    unrolled = Unrolled(graph.document)
    return Variables(TfliteGraph(unrolled.document), unrolled.initial, unrolled.carry)


def read_up_to(path: Path, outputs: Sequence[str]) -> Graph:
    return narrowed(read(path), outputs)


def read(path: Path) -> TfliteGraph:
    data = path.read_bytes()
    try:
        if data[4:8] != b"TFL3" or not (graph := TfliteGraph(parse(data))).outputs:
            raise ValueError
        return graph
    except Unreadable as error:
        raise UsageError(f"{path} {error}.") from error
    except (struct.error, LookupError, ValueError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path} is not a whole TFLite model: it is cut short, damaged or in another format. "
            "Convert or copy it again."
        ) from error
