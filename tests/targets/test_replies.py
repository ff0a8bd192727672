import numpy as np
import pytest

from opblame.errors import TargetError
from opblame.targets import replies

GOOD = {"status": "ran", "tensors": {"y": np.ones(1)}, "runs": 1, "seconds": 0.1}


@pytest.mark.parametrize(
    "change",
    [
        {"status": "fine"},
        {"status": []},
        {"tensors": {}},
        {"tensors": {"y": "text"}},
        {"tensors": {}, "sketches": {"y": np.ones(3)}},
        {"variants": [{"z": np.ones(1)}]},
        {"runs": "1"},
        {"details": []},
    ],
)
def test_a_malformed_reply_is_never_an_outcome(change):
    assert replies.outcome(GOOD, "", ["y"]).status == "ran"
    with pytest.raises(TargetError, match="malformed"):
        replies.outcome(GOOD | change, "", ["y"])
