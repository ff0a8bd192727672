from pathlib import Path

import numpy as np
from support.recordings import compared


def test_a_table_of_text_takes_the_other_sides_shape_and_type():
    x = np.random.default_rng(0).random((1, 3, 4, 5), np.float32)
    np.save("good.npy", x)
    Path("bad").mkdir()
    np.savetxt("bad/x.dat", x.reshape(-1, 5))
    Path("bad/x.csv").write_text("1,2")
    status, report = compared("good.npy", "bad")
    assert status == 0
    assert any("Left out" in note and "x.csv" in note for note in report["notes"])
