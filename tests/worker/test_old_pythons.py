import subprocess
from pathlib import Path

import pytest
from support import environments as pinned

from opblame import worker
from opblame.targets import payload


@pytest.mark.slow
@pytest.mark.parametrize("environment", [pinned.TENSORFLOW_1_9_PYTHON_2, pinned.TENSORFLOW_1_9], ids=["2.7", "3.6"])
def test_every_module_compiles(environment):
    root = Path(worker.__file__).parent
    names = {*payload.sources(), *payload.recorder_sources()}
    paths = [name.removesuffix(".py") for name in names if name.endswith(".py") and not name.endswith("__init__.py")]
    program = "import sys\nfor path in sys.argv[1:]: compile(open(path + '.py').read(), path, 'exec')"
    done = subprocess.run(
        [pinned.python_with(*environment), "-B", "-c", program, *paths], cwd=root.parent, capture_output=True, text=True
    )
    assert len(paths) > 10 and done.returncode == 0, done.stderr
