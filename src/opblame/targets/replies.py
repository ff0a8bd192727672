"""A worker's reply to a trial, checked and made into an Outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from opblame.errors import TargetError
from opblame.model.trial import Outcome, Placement
from opblame.targets.failures import printable, quoted
from opblame.worker.sketch import LENGTH

T = TypeVar("T")


def malformed(what: str) -> TargetError:
    return TargetError(f"The worker's reply is malformed ({what}). Run again, and report it if it recurs.")


def field(reply: Mapping[str, Any], key: str, kind: type[T]) -> T:
    value = reply.get(key, kind())
    if not isinstance(value, kind):
        raise malformed(f"{key} is not of type {kind.__name__}")
    return value


def texts(reply: Mapping[str, Any], key: str) -> dict[str, str]:
    return {printable(str(name)): printable(str(value)) for name, value in field(reply, key, dict).items()}


def log_of(closing: Mapping[str, Any]) -> str:
    return printable(field(closing, "log", str))


def ending(closing: Mapping[str, Any], limit: float) -> Outcome:
    """For a child that ended without answering."""
    log, signal = log_of(closing), printable(field(closing, "signal", str))
    if closing.get("hung"):
        return Outcome(status="hung", message=f"no answer after {limit:.3g} s", log=log)
    message = f"killed by {signal}" if signal else f"exited with status {field(closing, 'exit', int)}"
    return Outcome(status="crashed", message=message, signal=signal, log=log)


def outcome(reply: Mapping[str, Any], log: str, outputs: Sequence[str]) -> Outcome:
    status, details = reply.get("status"), field(reply, "details", dict)
    told: dict[str, Any] = {key: str(details.get(key) or "") for key in ("misfit", "outputs_only", "crashed_before")}
    told |= {"notes": list(map(str, field(details, "notes", list))), "log": log, "details": details}
    if not isinstance(status, str):
        raise malformed("no status")
    message = printable(field(reply, "message", str))
    if status == "crashed":
        return Outcome(status="crashed", message=message, signal=printable(field(reply, "signal", str)), **told)
    if status in ("refused", "built"):
        if details.get("see_log"):
            message = " ".join([message, *quoted(log, 2).split()])
        told["stage"] = "run" if details.get("stage") == "run" else "load"
        return Outcome(status="built" if status == "built" else "refused", message=message, **told)
    tensors, sketches, variants = (
        field(reply, "tensors", dict),
        field(reply, "sketches", dict),
        field(reply, "variants", list),
    )
    if status != "ran" or {*tensors, *sketches} != set(outputs):
        raise malformed("it does not hold the outputs that were asked for")
    if not all(isinstance(variant, dict) and variant.keys() <= tensors.keys() for variant in variants):
        raise malformed("a later run holds other outputs than the first")
    if not all(_is_tensor(value) for result in (tensors, *variants) for value in result.values()):
        raise malformed("an output is not a tensor")
    if not all(
        isinstance(one, np.ndarray) and one.shape == (LENGTH,) and one.dtype == "f8" for one in sketches.values()
    ):
        raise malformed("a sketch has the wrong size")
    low_bits = field(reply, "low_bits", dict)
    if not all(isinstance(one, np.ndarray) and one.ndim == 1 and one.dtype == "u1" for one in low_bits.values()):
        raise malformed("a tensor's low bits are not bytes")
    earlier = field(reply, "earlier", list)
    if not all(isinstance(step, dict) and "earlier" not in step for step in earlier):
        raise malformed("a step has no result")
    tensors = {name: tensors[name] for name in outputs if name in tensors}
    return Outcome(
        status="ran",
        tensors=tensors,
        variants=[tensors | variant for variant in variants],
        sketches=sketches,
        low_bits=low_bits,
        runs=field(reply, "runs", int),
        unlike_first=field(reply, "unlike_first", int),
        seconds=field(reply, "seconds", float),
        precision=texts(reply, "precision"),
        placement=_placement(field(details, "placement", dict)),
        unstable=field(details, "unstable", list),
        sketched_shapes={name: tuple(shape) for name, shape in field(details, "sketched", dict).items()},
        earlier=[outcome(step, "", outputs) for step in earlier],
        **told,
    )


def _placement(told: Mapping[str, Any]) -> Placement | None:
    device, instead = (printable(field(told, key, str)) for key in ("device", "instead"))
    on_cpu = frozenset(map(str, field(told, "on_cpu", list)))
    return Placement(device, on_cpu, field(told, "took_none", bool), instead) if told else None


def _is_tensor(value: Any) -> bool:
    """An array, or ONNX's empty optional, map or sequence."""
    if isinstance(value, list):
        return all(map(_is_tensor, value))
    return value is None or isinstance(value, np.ndarray | dict)
