"""Pasting the worker's source into a script."""

import runpy

import pytest

from opblame.reproducer.inlining import inlined
from opblame.targets import payload

SOURCES = {
    "worker/low.py": """
try:
    from math import no_such_name as floor
except ImportError:
    from math import floor
UNUSED = 1
# Why it is two.
STEP = 2
def down(x):
    # type: (float) -> int
    return floor(x) - STEP
""",
    "worker/high.py": """
import functools
from . import low
from .low import down as lower
@functools.cache
def twice(x):
    return lower(low.down(x))
""",
}
SCRIPT = "import sys\nfrom opblame.worker.high import twice\ndef other():\n    import functools\n"


@pytest.fixture(autouse=True)
def sources(monkeypatch):
    monkeypatch.setattr(payload, "sources", lambda: SOURCES)


def test_only_what_is_used_is_carried_however_it_is_imported(tmp_path):
    text = inlined(SCRIPT + "result = twice(9.5), twice.cache_info().misses\n")
    (tmp_path / "script.py").write_text(text)
    assert runpy.run_path(tmp_path / "script.py")["result"] == (5, 1)
    assert "# Why it is two." in text
    assert not [word for word in ("opblame", "UNUSED", "# type:") if word in text]


def test_one_name_for_two_things_is_an_error():
    with pytest.raises(ValueError, match="define STEP"):
        inlined(SCRIPT + "STEP = twice(1)\n")
