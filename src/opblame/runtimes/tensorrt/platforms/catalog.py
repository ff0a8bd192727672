"""Platforms by name: `tensorrt-8.2`, `tensorrt-5.1-uff`, `tensorrt-rtx-1.7`, `jetpack-4.2-tx2`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from packaging.version import Version

from opblame.errors import UsageError
from opblame.knowledge.platforms.platform import Platform
from opblame.knowledge.tables import table
from opblame.model.graph import Node
from opblame.model.topology import Topology
from opblame.runtimes.tensorrt.platforms import RUNTIMES

_FORMAT_NAMES = {"onnx": "ONNX", "graphdef": "a TensorFlow GraphDef"}
# Releases that have no list of their own, and are offered all the same.
_ALSO = {"onnx": ("10.16", "11.0", "11.1", "11.2"), "uff": ("7.1", "8.0", "8.2", "8.4", "8.5", "8.6")}
_LAST_WITH_UFF = 8
_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")


def names() -> dict[str, str]:
    """Each platform's name, and what it is."""
    parsers, listed = table("parsers"), dict[str, str]()
    for parser, suffix, what in (("uff", "-uff", "UFF parser, for a GraphDef"), ("onnx", "", "ONNX parser")):
        releases = [*(entry["release"] for entry in parsers[parser]), *_ALSO[parser]]
        listed |= {f"tensorrt-{release}{suffix}": f"TensorRT's {what}" for release in releases}
    listed |= {f"tensorrt-rtx-{entry['release']}": "TensorRT-RTX's ONNX parser" for entry in parsers["rtx"]}
    for entry in table("jetpacks")["jetpacks"]:
        what = f"CUDA {entry['cuda']}, TensorRT {entry['tensorrt']}"
        listed |= {f"jetpack-{release}-{board}": what for release in entry["releases"] for board in entry["boards"]}
    return listed


def platform_named(name: str, format: str, runtime: str | None = None, **measured: str) -> Platform:
    """`measured` are facts read from the board (`tensorrt`, `cuda`), which outrank those of its JetPack."""
    if format not in _FORMAT_NAMES:
        raise UsageError(f"check has rules for ONNX and GraphDef models, and this one is {format}. Use diagnose.")
    name = re.sub(r"[\s_]+", "-", name.strip().lower())
    if found := re.fullmatch(r"jetpack-(\d[\d.]*)-([a-z\d-]+)", name):
        return _jetpack(name, found[1], found[2], format, runtime, measured)
    found = re.fullmatch(r"tensorrt(-rtx)?(?:-(\d+(?:\.\d+){1,3}))?(-uff)?", name)
    if not found or not (found[1] or found[2]) or (found[1] and found[3]):
        raise _unknown(name)
    if runtime not in (None, "tensorrt"):
        raise UsageError(f"{name} has only TensorRT. Leave out --runtime, or name a JetPack.")
    if (format == "graphdef") != bool(found[3]):
        other = f"Use {name.removesuffix('-uff')}." if found[3] else "Convert it to ONNX, or name a -uff platform."
        raise UsageError(f"{name} does not read {_FORMAT_NAMES[format]}. {other}")
    parser = "rtx" if found[1] else "uff" if found[3] else "onnx"
    return _tensorrt(name, parser, Version(found[2] or table("parsers")["rtx"][-1]["release"]))


def _unknown(name: str) -> UsageError:
    close = [each for each in names() if each.startswith(name)][:5] or difflib.get_close_matches(name, names(), 3)
    hint = f"Did you mean {' or '.join(close)}? " if close else ""
    return UsageError(f"There is no platform '{name}'. {hint}`opblame check --list` names them all.")


def _tensorrt(name: str, parser: str, version: Version) -> Platform:
    entries: Sequence[Mapping[str, Any]] = table("parsers")[parser]
    series = Version(f"{version.major}.{version.minor}")
    if parser != "rtx" and version.major < 4:
        raise UsageError(f"There are no rules for TensorRT {version}. For a GraphDef, try --runtime tensorflow.")
    if parser == "uff" and version.major > _LAST_WITH_UFF:
        raise UsageError(f"There are no UFF rules for TensorRT {version}. Convert the model to ONNX, and check that.")
    earlier = [entry for entry in entries if Version(entry["release"]) <= series] or entries[:1]
    ops: set[str] = set()
    for entry in earlier:
        ops = (ops | set(entry.get("adds", "").split())) - set(entry.get("drops", "").split())
    last, product = earlier[-1], "TensorRT-RTX" if parser == "rtx" else "TensorRT"
    remarks = [last["remark"]] if "remark" in last else []
    if Version(last["release"]) != series and not (parser == "uff" and last is entries[-1]):
        remarks.insert(0, f"There is no op list for {product} {series}. That of {last['release']} stands in.")
    opsets = [entry["opsets"] for entry in earlier if "opsets" in entry]
    return Platform(
        name=name,
        title=f"{product} {version}'s {'UFF' if parser == 'uff' else 'ONNX'} parser",
        parser="uff" if parser == "uff" else "onnx",
        release=Version(last["rules_of"]) if parser == "rtx" else series,
        rtx_release=series if parser == "rtx" else None,
        ops=frozenset(ops),
        opsets=(opsets[-1][0], opsets[-1][1]) if opsets else None,
        source=last["source"],
        facts={"runtime": f"{product.lower()} {version}", "device": "gpu"},
        remarks=tuple(remarks),
        absorbs=_is_absorbed if parser == "uff" else Platform.absorbs,
        is_plugin=_is_plugin,
    )


def _is_plugin(op: str) -> bool:
    return op.endswith("_TRT") or op.rpartition("::")[2].startswith("TRT") or op.lower().startswith("trt")


def _is_absorbed(topology: Topology, node: Node) -> bool:
    """The UFF converter drops Identity, and makes one dilated convolution of the three nodes that spell it."""
    if node.op == "SpaceToBatchND":
        readers = topology.consumers.get(node.outputs[0], ())
        after = [last.op for reader in readers for last in topology.consumers.get(reader.outputs[0], ())]
        return [reader.op in _CONVOLUTIONS for reader in readers] == [True] and after == ["BatchToSpaceND"]
    if node.op == "BatchToSpaceND":
        middle = topology.producers.get(node.inputs[0])
        first = topology.producers.get(middle.inputs[0]) if middle and middle.inputs else None
        return first is not None and first.op == "SpaceToBatchND" and _is_absorbed(topology, first)
    return node.op == "Identity"


def _jetpack(
    name: str, release: str, board: str, format: str, runtime: str | None, measured: Mapping[str, str]
) -> Platform:
    board = re.sub(r"^(agx-)?orin.*", "orin", board).removeprefix("agx-").replace("tx2-nx", "tx2")
    entry = next((each for each in table("jetpacks")["jetpacks"] if release in each["releases"]), None)
    if entry is None:
        raise _unknown(name)
    if board not in entry["boards"] and not measured:
        raise UsageError(f"JetPack {release} is not known for '{board}'. Its boards: {', '.join(entry['boards'])}.")
    entry = {**entry, **measured}
    runtime = runtime or ("tensorflow" if format == "graphdef" else "tensorrt")
    if format not in RUNTIMES[runtime]:
        raise UsageError(f"{runtime} does not read {_FORMAT_NAMES[format]}. Leave out --runtime.")
    if runtime == "tensorrt":
        platform = _tensorrt(name, "uff" if format == "graphdef" else "onnx", Version(entry["tensorrt"]))
    else:
        version = entry.get(runtime)
        remark = (
            f"{runtime} {version} is assumed: it is the release that goes with this JetPack."
            if version
            else f"JetPack does not fix the release of {runtime}, so only the board's known issues were looked for."
        )
        label = f"{runtime} {version or ''}".strip()
        platform = Platform(
            name=name,
            title=label,
            parser=runtime,
            release=Version(version) if version else None,
            facts={"runtime": label, "device": "gpu"},
            remarks=(remark,),
        )
    chip = next(each for each in table("boards")["chips"] if board in each["boards"])
    facts = {"board": chip["title"], "architecture": "aarch64", "cuda": entry["cuda"], "jetpack": release}
    own = [entry["remark"]] if "remark" in entry and not measured else []
    return replace(platform, facts={**platform.facts, **facts}, remarks=(*own, *platform.remarks))
