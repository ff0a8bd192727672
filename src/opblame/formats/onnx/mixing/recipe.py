"""A plan as the arguments that make the usual converters do the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opblame.formats.onnx.mixing.roundings import Roundings
from opblame.formats.onnx.mixing.twins import plain_name
from opblame.model.graph import Node
from opblame.model.mixing import Apart, Centred, Grid, Plan, Wider

_WIDTH = 110


def recipe(found: Roundings, plan: Plan, floats: Sequence[Node]) -> tuple[list[str], dict[str, Any]]:
    twins = [found.restorable.get(node) or found.twins.of(node) or node for node in floats]
    if not (found.tied or found.stored or found.restorable):
        return for_float16(twins), {}
    lines, arguments = _assigned("keep", [node.name for node in twins]), ["nodes_to_exclude=keep"] if twins else []
    weights = [grid for each, grid in plan.items() if each.kind == "weight" and isinstance(grid, Grid)]
    if by_channel := [grid for grid in weights if grid.scale.size > 1 and grid.highest - grid.lowest < 255]:
        arguments.append(f"per_channel=True, reduce_range={by_channel[0].highest - by_channel[0].lowest < 200}")
    ranges, wide = _ranges(found, plan), [each for each, change in plan.items() if isinstance(change, Wider)]
    tensors = [plain_name(node.inputs[0]) for each in wide if each.grid for node in found.tied[each].quantizers]
    if ranges:
        lines.append("ranges = json.load(open('ranges.json'))['ranges']")
        lines.append(
            "overrides = {name: [dict(zip(('rmin', 'rmax'), numpy.float32(ranges[name])))] for name in ranges}"
        )
    if tensors:
        kind = "QInt16" if any(each.grid and each.grid.lowest < 0 for each in wide) else "QUInt16"
        lines += [*([] if ranges else ["overrides = {}"]), *_assigned("wide", tensors)]
        lines.append(f"for name in wide: overrides.setdefault(name, [{{}}])[0]['quant_type'] = QuantType.{kind}")
    if ranges or tensors:
        contributed = ", 'UseQDQContribOps': True" if tensors else ""
        arguments.append(f"extra_options={{'TensorQuantOverrides': overrides{contributed}}}")
    if arguments:
        lines.append(f"options = dict({', '.join(arguments)})  # onnxruntime.quantization")
    if products := [found.restorable[each.node].name for each in wide if each.node in found.restorable]:
        lines += _assigned("wide", products)
        lines.append("algo_config = RTNWeightOnlyQuantConfig(customized_weight_config={n: {'bits': 8} for n in wide})")
    if twins:
        lines.append("ignored_scope = nncf.IgnoredScope(names=keep)  # NNCF")
    if any(isinstance(grid, Centred) for grid in weights):
        lines.append("# ONNX Runtime's quantiser corrects no biases, so its result will lose more than this file.")
    return lines, ranges


def for_float16(nodes: Sequence[Node]) -> list[str]:
    if not nodes:
        return []
    ops = sorted({node.op for node in nodes})
    call = f"options = dict(node_block_list=keep)  # convert_float_to_float16; or op_block_list={ops!r}"
    return [*_assigned("keep", [node.name for node in nodes]), call]


def _assigned(variable: str, names: Sequence[str]) -> list[str]:
    """Broken between names only."""
    lines = [f"{variable} = ["]
    for item in (f"{name!r}, " for name in dict.fromkeys(names)):
        if len(lines[-1]) + len(item) > _WIDTH and not lines[-1].endswith("["):
            lines.append("    ")
        lines[-1] += item
    return [*(line.rstrip() for line in lines[:-1]), f"{lines[-1].removesuffix(', ')}]"] if names else []


def _ranges(found: Roundings, plan: Plan) -> dict[str, tuple[float, float]]:
    grids: dict[str, Grid] = {}
    for rounding, change in plan.items():
        change = change.grid if isinstance(change, Wider) else change
        if rounding.kind == "activation" and isinstance(change, Grid):
            grids[rounding.tensor] = change
        for probe, grid in change.grids.items() if isinstance(change, Apart) else ():
            quantizer = found.topology.producers[found.topology.producers[probe].inputs[0]]
            grids[plain_name(quantizer.inputs[0])] = grid
    return {name: grid.span for name, grid in grids.items()}
