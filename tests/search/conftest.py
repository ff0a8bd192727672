import pytest

from opblame.clock import Clock
from opblame.request import Side
from opblame.targets.connect import connect


@pytest.fixture(scope="package")
def runtime():
    with connect(Side(spec="onnxruntime", settings={"intra_op_num_threads": 1}), Clock()) as target:
        yield target
