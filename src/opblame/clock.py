"""The clock that a diagnosis runs against."""

import math
import time

from opblame.errors import OutOfTime


class Clock:
    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._started = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def check(self) -> None:
        if self.left <= 0:
            raise OutOfTime
