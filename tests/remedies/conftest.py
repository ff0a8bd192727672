import pytest

from opblame.budget import Budget
from opblame.request import Side
from opblame.targets.connect import connect


@pytest.fixture(scope="package")
def runtime():
    with connect(Side(spec="onnxruntime", settings={"intra_op_num_threads": 1}), Budget()) as target:
        yield target
