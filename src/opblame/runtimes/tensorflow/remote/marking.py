"""Fills the free blocks of TensorFlow's GPU allocator, which all sessions of a process share, with a marker."""

from __future__ import absolute_import, division

import numpy as np

from ....worker.hints import Any  # noqa: F401

_COPIES = 3
_POWERS, _POWERS_WITHOUT_SIZES = range(6, 23), range(6, 25)


class Marker(object):
    def __init__(self, v1, config, marker, outputs):
        # type: (Any, Any, int, list[Any]) -> None
        """Blocks of the outputs' sizes and of every power of two, all alive at once so that none is used twice."""
        sizes = [int(np.prod(each["shape"])) * np.dtype(str(each["dtype"])).itemsize for each in outputs if each]
        powers = _POWERS if sizes else _POWERS_WITHOUT_SIZES
        counts = [size // 4 + 1 for size in sizes] * _COPIES + [2**power for power in powers]
        pattern = np.full(4, marker, np.uint8).view(np.float32)[0]
        with v1.Graph().as_default():
            # A value for each block, or the optimiser would merge or fold them.
            values = [v1.placeholder(v1.float32, []) for _ in counts]
            self.blocks = [v1.fill([count], value) for count, value in zip(counts, values)]
            self.session = v1.Session(config=config)
        self.feeds = dict.fromkeys(values, pattern)

    def mark(self):
        # type: () -> None
        self.session.run(self.blocks, self.feeds)
