"""Keeping modules from torch.compile."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from opblame.formats.torch.graph import TorchGraph
from opblame.formats.torch.rewrites.patch import ROOT, Culprit
from opblame.remedies.rule import Candidate, Rank, Site, rule


@rule("keep-eager", Rank.RESPELL - 1)
def keep_eager(site: Site) -> Iterator[Candidate]:
    """Where modules are wrong only together, one of them will do."""
    paths = _paths(site)
    for chosen in dict.fromkeys([*((path,) for path in reversed(paths) if len(paths) > 1), tuple(paths)]):
        if chosen and "" not in chosen:
            which = " and ".join(chosen) if len(paths) > 1 else "the module"
            yield _kept(site, f"keep {which} out of torch.compile", chosen)


@rule("keep-block-eager", Rank.COSTLY)
def keep_block_eager(site: Site) -> Iterator[Candidate]:
    paths = _paths(site)
    if "" in paths:
        yield _kept(site, "keep the whole model out of torch.compile", [""])
        return
    while (paths := _outermost([path.rpartition(".")[0] for path in paths])) and "" not in paths:
        yield _kept(site, f"keep all of {' and '.join(paths)} out of torch.compile", paths)


def _outermost(paths: list[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if not any(path.startswith(f"{other}.") for other in paths)]


def _paths(site: Site) -> list[str]:
    graph = site.graph
    assert isinstance(graph, TorchGraph)
    if not graph.program.is_compiled:
        return []
    return list(dict.fromkeys("" if node.name == ROOT else node.name for node in site.nodes))


def _kept(site: Site, summary: str, paths: Iterable[str]) -> Candidate:
    culprit, paths = Culprit.at(replace(site, nodes=site.nodes[:1])), list(paths)
    for path in paths:
        candidate = replace(culprit, step={"name": path}).patched(summary, "keep_eager")
        assert isinstance(candidate.graph, TorchGraph)
        culprit = replace(culprit, graph=candidate.graph)
    return replace(candidate, variant=tuple(paths))
