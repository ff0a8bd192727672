"""What is known of the code that a graph was traced from."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named


@dataclass(frozen=True, kw_only=True)
class Trace:
    """What an eager model's code does beyond its graph. A model in a file has no code, and these defaults."""

    # Whether a trial calls the model's own code, which only the whole graph does, and whether it patches that first.
    runs_code: bool = False
    is_patched: bool = False
    # Where every trial is compiled, the settings that prevent it.
    compiler_off: Mapping[str, Any] = field(default_factory=dict)
    # Whether every trial takes seconds, however small.
    loads_slowly: bool = False
    # The model's own code, with the tensors that can be seen in it as further outputs.
    watching: Callable[[], Graph | None] = lambda: None
    # The graph's outputs that the model does not return: Python read their values, and may have branched on them.
    read_by_python: Sequence[str] = ()
    # The user's names for the inputs and the results, where the graph has only opblame's.
    parameters: Sequence[str] | None = None
    named_outputs: Mapping[str, str] | None = None
    # The whole model as its code runs it, for inputs of any shape, and its name there for each of this graph's results.
    untraced: Graph | None = None
    untraced_names: Mapping[str, str] | None = None
    # The nodes whose calls were not seen, and those that write through a view, in place, and by assignment.
    opaque: Collection[Node] = ()
    through_views: Collection[Node] = ()
    in_place: Collection[Node] = ()
    assigning: Collection[Node] = ()

    @property
    def is_compiled(self) -> bool:
        return bool(self.compiler_off)

    @property
    def is_steered(self) -> bool:
        """Whether Python may choose its calls by a tensor's values."""
        return bool(self.read_by_python or self.opaque)


def trace_of(graph: Graph) -> Trace:
    declared = format_named(graph.format).trace
    return declared.get()(graph) if declared else Trace()
