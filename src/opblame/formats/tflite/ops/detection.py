"""Box decoding and non-maximum suppression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from opblame.formats.tensor_ops import moved
from opblame.formats.tflite.ops.use import Use, means
from opblame.model.values import Array, NotReplayable, Value


def _suppress(use: Use, boxes: Value, scores: Value, most: int, overlap: float, floor: float) -> Value:
    """The indices of the boxes kept, best first."""
    batched = moved(lambda array: array[None], boxes), moved(lambda array: array[None, None], scores)
    return moved(lambda array: array[:, 2], use.c.op("NonMaxSuppression", *batched, [most], [overlap], [floor]))


def _filled_to(value: Value, count: int, spare: float, use: Use) -> Value:
    """Outputs have a fixed length. `spare` is the radius of the rows that are left over."""
    widths = [(0, count - value.shape[0])] + [(0, 0)] * (value.array.ndim - 1)
    padded = moved(lambda array: np.pad(array, widths), value)
    return use.c.loosen(padded, np.pad(np.zeros(value.shape), widths, constant_values=spare)) if spare else padded


@means("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(use: Use) -> list[Value]:
    if use.has(5) and use[5].array.item():
        raise NotReplayable("it is a soft suppression")
    (most,) = use.integers(2)
    kept = _suppress(use, use[0], use[1], most, use[3].array.item(), use[4].array.item())
    rows = [kept, use.c.op("Gather", use[1], kept)] if use.has(5) else [kept]
    count = replace(Value.exact(np.int32(len(kept.array))), any_shape=kept.any_shape)
    return [*(_filled_to(each, most, 0, use) for each in rows), count]


def _decoded(use: Use, options: Mapping[str, Any]) -> Value:
    scales = np.array([options[f"{axis}_scale"] for axis in "yxhw"])

    def corners(encodings: Array, anchors: Array) -> list[Array]:
        offsets = encodings[0, :, :4] / scales
        centre = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
        half = np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2
        return [np.concatenate([centre - half, centre + half], axis=1)]

    return use.c.opaque(corners, [use[0], use[2]])[0]


@means("TFLite_Detection_PostProcess")
def postprocess(use: Use) -> list[Value]:
    options, op = flexbuffers.Loads(use.operator.custom_options), use.c.op
    if options["max_classes_per_detection"] != 1:
        raise NotReplayable("it keeps several classes for a box")
    boxes, most = _decoded(use, options), options["max_detections"]
    scores = moved(lambda array: array[0, :, -options["num_classes"] :], use[1])
    # A score equal to the threshold is kept.
    limits = options["nms_iou_threshold"], float(np.nextafter(np.float32(options["nms_score_threshold"]), -np.inf))
    if options.get("use_regular_nms"):
        each_class = options.get("detections_per_class", 100)
        found = [
            _suppress(use, boxes, op("Gather", scores, i, axis=1), each_class, *limits) for i in range(scores.shape[1])
        ]
        anchors = np.concatenate([each.array for each in found])
        labels = np.concatenate([np.full(len(each.array), label) for label, each in enumerate(found)])
    else:
        best = op("ArgMax", scores, axis=1, keepdims=0)
        found = [_suppress(use, boxes, op("ReduceMax", scores, [1], keepdims=0), most, *limits)]
        anchors, labels = found[0].array, best.array[found[0].array]
        found.append(op("Gather", best, anchors))
    ranked = np.argsort(-scores.wide[anchors, labels], kind="stable")
    # Releases sort equal scores differently.
    tied = any(each.any_shape or each.radius is not None for each in found) or _has_ties(scores, anchors, labels)
    anchors, labels = anchors[ranked[:most]], labels[ranked[:most]]
    rows = (
        op("Gather", boxes, anchors),
        Value.exact(labels.astype(np.float32)),
        moved(lambda a: a[anchors, labels], scores),
    )
    results = [moved(lambda array: array[None], _filled_to(each, most, np.inf, use)) for each in rows]
    return [replace(each, any_shape=tied) for each in (*results, Value.exact(np.array([len(anchors)], np.float32)))]


def _has_ties(scores: Value, anchors: Array, labels: Array) -> bool:
    chosen = scores.wide[anchors, labels]
    reach = 0.0 if scores.radius is None else 8 * scores.radius[anchors, labels].max(initial=0)
    ordered = np.sort(scores.wide, axis=None)
    return bool(
        (np.searchsorted(ordered, chosen + reach, "right") - np.searchsorted(ordered, chosen - reach) > 1).any()
    )
