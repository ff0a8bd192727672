"""What a reproducer adds where the fault needs torch.compile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from opblame.formats.torch.graph import TorchGraph
from opblame.formats.torch.spelling import checked
from opblame.targets.target import Target

_BUILT_IN = ("inductor", "eager", "aot_eager", "aot_eager_decomp_partition", "cudagraphs")
_UNWRAPPING = """
    global COMPILERS
    COMPILERS = Compilers(MODULES[""])
    MODULES.update(COMPILERS.model.named_modules())"""
_COMPILING = """
    SETTINGS.pop("compile", None)
    globals()["forward"] = torch.compile(forward, **{keywords})"""


@dataclass(frozen=True)
class Compiling:
    """`preparing` ends the script's `load`. `body` is that of its `forward`, where that calls the whole model."""

    preparing: str
    needs_model: bool
    body: list[str] | None = None


def compiling(graph: TorchGraph, target: Target, private: bool) -> Compiling | None:
    backend = target.settings.get("compile")
    if not graph.program.is_compiled:
        return None
    if graph.forward is not None:
        return Compiling(f'{_UNWRAPPING}\n    SETTINGS.pop("compile", None)', True, _whole(graph, backend))
    own: dict[str, Any] = graph.program.description["compiled"]
    names = [f"{node.name}." for node in graph.nodes]
    path = "" if backend else next((each for each in own for name in names if name.startswith(f"{each}.")), "")
    path = "" if "" in own else path
    if not backend and path not in own:  # the piece lies outside what the model compiles
        return Compiling(_UNWRAPPING, True) if private else None
    keywords = own.get(path, {"backend": backend})
    if backend and path in own:  # only the model's own keywords say which of them stay
        keywords = None
    if keywords and keywords["backend"] in _BUILT_IN and not private:
        return Compiling(_COMPILING.format(keywords=ascii(keywords)), False)
    return Compiling(_UNWRAPPING + _COMPILING.format(keywords=f"COMPILERS.keywords_at({path!a}, {backend!a})"), True)


def _whole(graph: TorchGraph, backend: Any) -> list[str]:
    assert graph.forward is not None
    inputs, picks, watched = graph.forward["inputs"], graph.forward["picks"], graph.forward.get("watched", {})
    by_keyword = set(inputs) <= set(graph.parameters)
    arguments = [f"{checked(name)}=x{index}" if by_keyword else f"x{index}" for index, name in enumerate(inputs)]
    results = [
        f"watch.at({watched[name]!a})" if name in watched else f"results[{picks.get(name, 0)}]"
        for name in graph.outputs
    ]
    lines = [
        f"with COMPILERS.compiled({backend!a}) as model:",
        f"    results = tensors_in(model({', '.join(arguments)}))",
    ]
    if watched:
        lines = [f"watch = Watch(MODULES, {list(watched.values())!a})", *lines, "watch.close()"]
    return [*lines, f"return [{', '.join(results)}]"]
