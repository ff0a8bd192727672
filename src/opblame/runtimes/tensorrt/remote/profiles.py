"""The optimisation profile of one build: the user's ranges where they apply, and otherwise the feeds' own shapes."""

from __future__ import absolute_import, division

from ....worker.hints import Any  # noqa: F401

PROFILE_KEYS = ("min_shapes", "opt_shapes", "max_shapes")


def profile_range(name, declared, fed, settings):
    # type: (str, Any, Any, dict[str, Any]) -> list[list[int]]
    """The smallest, usual and largest shape. It always holds `fed`, and keeps the axes that `declared` fixes."""
    given = [settings.get(key, {}).get(name) for key in PROFILE_KEYS]
    low, usual, high = [shape if shape is not None and len(shape) == len(fed) else fed for shape in given]
    axes = []
    for axis, size in enumerate(fed):
        if declared[axis] >= 0:
            axes.append([declared[axis]] * 3)
        else:
            axes.append([min(low[axis], usual[axis], size), usual[axis], max(high[axis], usual[axis], size)])
    return [[int(sizes[end]) for sizes in axes] for end in range(3)]


def feed_for(name, feeds):
    # type: (str, dict[str, Any]) -> Any
    """None if there is none. The parser puts two underscores before an input that is also an output."""
    return feeds.get(name[2:] if name not in feeds and name.startswith("__") else name)
