"""ONNX behind the `Drawer` protocol: which draws are made in which order, and what makes one valid."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import OperatorSetIdProto, checker, shape_inference

from opblame.errors import UsageError
from opblame.formats.onnx.draws import fused, plain, spatial
from opblame.formats.onnx.draws.dice import FAMILIES, FLOATS
from opblame.formats.onnx.draws.layers import LAYERS, Layer, activation, view
from opblame.formats.onnx.draws.like import families_like
from opblame.formats.onnx.draws.network import OPSETS, SEEDS_A_ROUND, Network, declared, empty_model
from opblame.formats.onnx.draws.patterns import PATTERNS
from opblame.formats.onnx.draws.traits import outline
from opblame.formats.onnx.draws.unspecified import is_unspecified
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.weights import Weight
from opblame.model.draws import Draw, Outline, Recipe
from opblame.model.graph import Graph
from opblame.model.trial import Piece
from opblame.model.values import Array, Tensors

_ROUNDS = (17, 13, 11, 17, 18, 13, 17, 20, 11, 21) * 5
_DRAWS_OF_A_REAL_NODE = 2
# First guesses at the chance that a draw is refused.
_USUAL, _ODD = 0.008, 0.12
# An odd choice of sizes may leave a family's own arithmetic with nothing to work on.
_INVALID = (checker.ValidationError, shape_inference.InferenceError, ArithmeticError, IndexError, ValueError)


@dataclass(frozen=True)
class _Family:
    build: Callable[[Network], object]
    ops: Sequence[str]
    draws: int = 1
    first_round: int = 0
    opset: int | None = None


def _in_a_type(build: Callable[[Network], object], d: Network) -> None:
    d.dtype = np.dtype(d.mostly(*FLOATS))
    build(d)


def _alone(layer: Layer, op: str, d: Network) -> None:
    layer(d, op)


def _then_viewed(layer: Layer, op: str, d: Network) -> None:
    """Runtimes give a view no kernel, and leave its work to the op before it."""
    x = layer(d, op)
    view(d, d.pick("Reshape", "Reshape", "Transpose", "Slice", "Concat"), x, d.shape_of(x))


def _families() -> dict[str, _Family]:
    layers = sorted(LAYERS.items(), key=lambda item: -item[1][1])
    found = {op: _Family(partial(_in_a_type, partial(_alone, build, op)), [op], n) for op, (build, n) in layers}
    found |= {name: _Family(partial(_in_a_type, build), ops, n) for name, (build, n, ops) in PATTERNS.items()}
    found |= {f"{op}, viewed": _Family(partial(_then_viewed, build, op), [op], 1, 1) for op, (build, _) in layers}
    modules = {module.__name__ for module in (plain, spatial, fused)}
    rest = {op: build for op, build in FAMILIES.items() if build.__module__ in modules}
    return found | {f"{op}, in full": _Family(partial(build, op=op), [op], 1, 2) for op, build in rest.items()}  # type: ignore[call-arg]


class Drawer:
    versions: Sequence[int] = OPSETS

    def __init__(self) -> None:
        self._families = _families()
        self._planned = list(self._families)

    def like(self, graph: Graph, feeds: Tensors) -> None:
        assert isinstance(graph, OnnxGraph)
        ops, opset = {node.op for node in graph.nodes}, graph.opsets.get("")
        own = {
            f"{op}, like {digest:08x}": _Family(build, [op], _DRAWS_OF_A_REAL_NODE, opset=opset)
            for op, digest, build in families_like(graph, feeds)
        }
        self._planned = [*own, *(name for name, family in self._families.items() if ops.intersection(family.ops))]
        self._families |= own

    def plan(self, ops: Collection[str]) -> Iterator[Recipe]:
        known = sorted({op for family in self._families.values() for op in family.ops})
        for op in (op for op in ops if op not in known):
            near = difflib.get_close_matches(op.capitalize(), known)
            hint = f"Did you mean {' or '.join(near)}?" if near else "Name ONNX ops, as in --ops Conv Resize."
            raise UsageError(f"selftest has no draws of {op}. {hint}")
        chosen = {name: self._families[name] for name in self._planned}
        for number, opset in enumerate(_ROUNDS):
            turns = [
                (seed / family.draws, Recipe(name, number * SEEDS_A_ROUND + seed, family.opset or opset))
                for name, family in chosen.items()
                if (not set(ops).isdisjoint(family.ops) if ops else number >= family.first_round)
                for seed in range(family.draws)
            ]
            yield from (recipe for _, recipe in sorted(turns, key=lambda turn: turn[0]))

    def draw(self, recipe: Recipe) -> Draw | None:
        if (family := self._families.get(recipe.family)) is None:
            return None
        d, made = Network(recipe), dict[str, Array]()
        try:
            with np.errstate(all="ignore"):
                family.build(d)
            case = d.case()
            graph = OnnxGraph.from_proto(case.model)
            uses = outline(graph, case.feeds, made)
            read = {name for node in graph.nodes for name in node.inputs}
            names = [name for name in graph.outputs if name not in read]
            if not case.feeds or not all(name in made and _is_telling(made[name]) for name in names):
                return None
            tensors = {**graph.constants, **case.feeds, **made}
            if any(is_unspecified(graph, node, tensors) for node in graph.nodes if node.outputs[0] in made):
                return None
            del case.model.graph.output[:]
            case.model.graph.output.extend(declared(name, made[name].dtype, made[name].shape) for name in names)
            checker.check_model(case.model, full_check=True)
        except _INVALID:
            return None
        size = case.model.ByteSize() + sum(array.nbytes for array in case.feeds.values())
        piece = Piece(OnnxGraph.from_proto(case.model), case.feeds)
        return Draw(recipe, piece, uses, d.tag, d.opset, d.others, dict(_kinds(family, uses)), size)

    def blank(self, version: int) -> Piece:
        return Piece(*OnnxGraph(empty_model(version), {}).blank())

    def together(self, draws: Sequence[Draw]) -> Piece:
        model, weights, domains = empty_model(draws[0].version), dict[str, Weight](), dict[str, OperatorSetIdProto]()
        for graph in (draw.piece.graph for draw in draws):
            assert isinstance(graph, OnnxGraph)
            model.graph.MergeFrom(graph.skeleton.graph)
            weights.update(graph.weights)
            domains |= {each.domain: each for each in graph.skeleton.opset_import if each.domain}
        model.opset_import.extend(domains.values())
        return Piece(OnnxGraph(model, weights), {name: x for draw in draws for name, x in draw.piece.feeds.items()})

    def outline(self, graph: Graph, feeds: Tensors) -> Outline:
        assert isinstance(graph, OnnxGraph)
        return outline(graph, feeds)

    def evaluated(self, piece: Piece) -> tuple[str, Tensors] | None:
        from onnx.reference import ReferenceEvaluator

        assert isinstance(piece.graph, OnnxGraph)
        try:
            with warnings.catch_warnings(action="ignore"):
                results: Any = ReferenceEvaluator(piece.graph.to_proto()).run(None, dict(piece.feeds))
        except Exception:  # it raises whatever its kernels trip over
            return None
        return "onnx.reference", dict(zip(piece.graph.outputs, results, strict=True))


def _kinds(family: _Family, uses: Outline) -> Iterator[tuple[str, float]]:
    for op, _, _, traits in uses:
        kind, rank = traits.get("type of input 0"), traits.get("rank of input 0")
        usual = _USUAL / 4 if op in LAYERS and LAYERS[op][0] is activation else _USUAL
        yield f"{op} of {kind}", usual if kind == "float32" and "::" not in op else _ODD
        yield f"{op} of rank {rank}", usual
        if family.first_round > 1:
            yield f"{op} in full", _ODD / 3
        if traits.get("auto_pad", "NOTSET") != "NOTSET":
            yield f"{op} {traits['auto_pad']} {traits.get('largest of dilations')}", _ODD
        yield from ((f"{op} {name} {x}", _USUAL) for name, x in traits.items() if name.endswith("mode"))


def _is_telling(array: Array) -> bool:
    """Runtimes differ on empty tensors and past a function's domain, and no deployed model relies on either."""
    return array.size > 0 and (array.dtype.kind != "f" or bool(np.isfinite(array).all()))
