"""How long a load or a run may take before it counts as hung. Calling a slow trial hung would be a false accusation."""

import os

from opblame.clock import Clock
from opblame.errors import UsageError

_OVERRIDE = "OPBLAME_HANG_SECONDS"


class Patience:
    def __init__(self, clock: Clock, factor: float) -> None:
        self._unmeasured = min(max(clock.seconds / 5, 30), 600) * factor
        self._slowest = 0.0
        self._hung_bytes = -1
        self._fixed = _override()

    def limit(self, size: int) -> float:
        """For a trial of `size` bytes. A limit beyond the budget ends as a spent budget, not as a hang."""
        if self._fixed is not None:
            return self._fixed
        # The search for a hang meets it many times, in parts of the trial that has had its full time already.
        searching = size <= self._hung_bytes
        return max(self._unmeasured / 4 if searching else self._unmeasured, 20 * self._slowest)

    def finished(self, seconds: float) -> None:
        self._slowest = max(self._slowest, seconds)

    def hung(self, size: int) -> None:
        self._hung_bytes = max(self._hung_bytes, size)


def _override() -> float | None:
    text = os.environ.get(_OVERRIDE)
    if not text:
        return None
    try:
        if 0 < float(text) < 1e9:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"{_OVERRIDE} is '{text}'. Set it to a positive number of seconds, or unset it.")
