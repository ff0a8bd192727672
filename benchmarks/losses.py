"""The losses that both tools are held to in quantization.py. Each takes one sample's outputs and the original's."""

import numpy as np


def logits(found, true):
    """The relative error."""
    ((ours,), (theirs,)) = found.values(), true.values()
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def detections(found, true):
    """Over the anchors where the original is confident: one less the IoU times the ratio of the scores."""
    ours, theirs = (next(iter(side.values()))[0].T.astype(float) for side in (found, true))
    anchors = np.flatnonzero(theirs[:, 4:].max(1) >= 0.25)
    if not anchors.size:
        return 0.0
    classes = 4 + theirs[anchors, 4:].argmax(1)
    scores, boxes = np.stack([ours[anchors, classes], theirs[anchors, classes]]), np.stack([ours, theirs])[:, anchors]
    centres, sizes = boxes[..., :2], boxes[..., 2:4]
    shared = np.clip((centres + sizes / 2).min(0) - (centres - sizes / 2).max(0), 0, None).prod(1)
    return float(np.mean(1 - shared / (sizes.prod(2).sum(0) - shared) * scores.min(0) / scores.max(0)))
