"""A fit as findings: one for each cause, each with the line that undoes it once the earlier ones are undone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from opblame.boundary.preprocessing.fit import Fit
from opblame.boundary.preprocessing.layouts import Frame
from opblame.findings import Cause, Exhibit, Finding
from opblame.model.values import Array

_LAYOUTS = {
    "order": "is in {bad} order where the good one is {good}",
    "reshape": "was reshaped where it had to be transposed, or is a non-contiguous buffer read in memory order",
    "transpose": "is transposed where the good one is only reshaped",
    "sides": "has its height and width exchanged",
    "sizes": "has the right bytes under the wrong sizes",
}


def findings_of(name: str, fit: Fit, good: Array, bad: Array) -> list[Finding]:
    proof = "The fit explains every value to within rounding."
    if fit.misfit is not None:
        proof = f"Blurred alike, the two then differ by {fit.misfit:.1%} of the picture's contrast."
    found: list[Finding] = []
    for cause, phrase, evidence, advice, details in _causes(fit, good, bad):
        code = [details["undo"]] if details.get("undo") else []
        finding = Finding(
            nodes=(name,),
            cause=cause,
            summary=f"The input {phrase}.",
            evidence=(*evidence, proof) if not found else tuple(evidence),
            advice=tuple(filter(None, (*code, *advice))),
            details=details,
            exhibit=Exhibit(tensor=name, expected=good, actual=bad),
        )
        found.append(finding)
    return found


# The cause, words that follow "The input", evidence, advice and details.
_Told = tuple[Cause, str, list[str], list[str], dict[str, Any]]


def _causes(fit: Fit, good: Array, bad: Array) -> Iterator[_Told]:
    is_turned = any(change.kind == "rotation" for change in fit.changes)
    changes_order = fit.reading.order != fit.frame.order and fit.frame.sizes[1] > 1
    tells_layout = fit.reading.kind != "same" and (changes_order or not is_turned)
    if tells_layout:
        yield _layout(fit, good, bad)
    if fit.changes:
        code = [] if tells_layout or not is_turned else [_layout_code(fit, good, bad)]
        axes = tuple(fit.frame.axis(letter) for letter, flipped in zip("HW", fit.flips, strict=True) if flipped)
        if good.ndim == 2 or (good.ndim == 3 and fit.frame.sizes[1] == 1 and good.shape[-1] > 1):
            axes = tuple(axis for axis, flipped in zip((-2, -1), fit.flips, strict=True) if flipped)
        code += [f"x = np.flip(x, {axes if len(axes) > 1 else axes[0]}).copy()"] if axes else []
        details = {"kinds": [change.kind for change in fit.changes], "undo": "; ".join(code)}
        phrase = "is " + ", and ".join(change.phrase for change in fit.changes)
        yield "resize", phrase, [], [change.advice for change in fit.changes], details
    if fit.order != tuple(sorted(fit.order)):
        yield _channels(fit)
    if fit.story.kind != "same":
        yield _values(fit, good, bad)
    if fit.remainder:
        advice = "Save the decoded picture on both sides and compare those."
        yield "unknown", f"differs {fit.remainder}", [], [advice], {}


def _layout(fit: Fit, good: Array, bad: Array) -> _Told:
    reading = fit.reading
    phrase = _LAYOUTS[reading.kind].format(bad=reading.order, good=fit.frame.order)
    if reading.kind == "order" and not fit.frame.order:
        phrase = "has its axes in another order"
    evidence = [f"Its shape is {list(bad.shape)}, and the good one's is {list(good.shape)}."]
    advice = []
    if reading.kind == "reshape":
        evidence = [f"Its shape is {list(bad.shape)}, but its values lie in the order of {list(reading.stored)}."]
        advice = ["Where it is made, transpose the picture and then make it contiguous before passing its address."]
    return "layout", phrase, evidence, advice, {"kind": reading.kind, "undo": _layout_code(fit, good, bad)}


def _layout_code(fit: Fit, good: Array, bad: Array) -> str:
    reading, code = fit.reading, "x"
    if reading.recipe:
        mean, deviation = reading.recipe.arrays(3)
        own = Frame(bad.shape, "NHWC" if reading.order == "NHWC" else "NCHW", fit.frame.sizes)
        code = f"(x * {_constant(deviation, own)} + {_constant(mean, own)})"
    if reading.stored != bad.shape:
        code += f".reshape{reading.stored}"
    if reading.axes != tuple(sorted(reading.axes)):
        code += f".transpose{reading.axes}"
    shape = tuple(reading.stored[axis] for axis in reading.axes)
    if shape != good.shape and bad.size == good.size and (reading.kind == "transpose" or len(shape) != good.ndim):
        code += f".reshape{good.shape}"
    if reading.recipe:
        code = f"({code} - {_constant(mean, fit.frame)}) / {_constant(deviation, fit.frame)}"
    return f"x = np.ascontiguousarray({code})"


def _channels(fit: Fit) -> _Told:
    story, is_reversed = fit.story, fit.order[:3] == (2, 1, 0)
    phrase = "has red and blue exchanged (RGB against BGR)" if is_reversed else f"has its channels as {list(fit.order)}"
    code, evidence, advice = f"np.take(x, {list(fit.order)}, axis={fit.frame.axis('C')})", [], []
    if story.early_swap:
        evidence = ["They were exchanged before the normalisation, so each also got the other's mean and deviation."]
        if story.kind == "same":
            code = f"({code} - {_constant(story.offset, fit.frame)}) / {_constant(story.slope, fit.frame)}"
    if is_reversed:
        advice = ["Where the picture is read: image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB). OpenCV reads BGR."]
    return "channel-order", phrase, evidence, advice, {"order": list(fit.order), "undo": f"x = {code}"}


def _values(fit: Fit, good: Array, bad: Array) -> _Told:
    story, frame = fit.story, fit.frame
    evidence = [
        f"It runs from {bad.min():.4g} to {bad.max():.4g}, and the good one from {good.min():.4g} to {good.max():.4g}."
    ]
    if story.good and story.bad:
        evidence.append(f"That is {story.bad}, where the good side has {story.good}.")
    code = f"x = (x - {_constant(story.offset, frame)}) / {_constant(story.slope, frame)}".replace("- -", "+ ")
    details: dict[str, Any] = {"slope": story.slope.tolist(), "offset": story.offset.tolist(), "undo": code}
    if story.kind == "normalization":
        mean, deviation = _numbers(-story.offset / story.slope, 4), _numbers(1 / story.slope, 4)
        formula = f"(good - {mean}) / {deviation}".replace("- -", "+ ")
        phrase = f"is normalised otherwise: it is {formula}"
        if story.good and story.bad:
            phrase = f"has {story.bad} where the good one has {story.good}"
            evidence[1] = f"It is {formula}."
        elif np.abs(story.offset).max() > 1e-4 * np.abs(story.slope * np.abs(good).max()).max():
            inverse = f"(bad - {_numbers(story.offset, 4)}) / {_numbers(story.slope, 4)}".replace("- -", "+ ")
            evidence.append(f"The good one is {inverse}.")
        return "input-normalization", phrase, evidence, [], details
    size = abs(story.factor)
    phrase = f"is {max(size, 1 / size):.5g} times {'larger' if size > 1 else 'smaller'}"
    if story.factor < 0:
        phrase += " and negated"
    if story.offset.any() and not story.early_swap:
        phrase += " before it is normalised"
    elif not story.early_swap:
        details["undo"] = f"x = x / {story.factor:.8g}" if size > 1 else f"x = x * {1 / story.factor:.8g}"
    advice = ""
    if round(size) == 255:
        advice = "One side divides its pixels by 255, and this one does not."
    elif round(1 / size) == 255:
        advice = "This side divides its pixels by 255 once more than the good one."
    return "input-scale", phrase, evidence, [advice], details | {"factor": story.factor}


def _numbers(values: Array, digits: int) -> str:
    spelled = [f"{value + 0:.{digits}g}" if abs(value) > 1e-12 else "0" for value in values]
    return spelled[0] if len(set(spelled)) == 1 else f"[{', '.join(spelled)}]"


def _constant(values: Array, frame: Frame) -> str:
    """As code that broadcasts over the frame's channels."""
    spelled = _numbers(values, 7)
    if not spelled.startswith("["):
        return f"{float(spelled)}"
    return f"np.float32({spelled})" + ("[:, None, None]" if frame.order == "NCHW" else "")
