"""The text of `repro.py`. It runs on Python 2.7 and 3, and whatever comes from a model is in it only as a literal."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opblame.reproducer.inlining import inlined
from opblame.reproducer.loader import Loader

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "REPRODUCED", "NOT REPRODUCED", "INCONCLUSIVE"
_TELLING_WORDS = 12

_HEAD = '''"""Shows one fault of a runtime: see README.md. The last line printed is REPRODUCED or NOT REPRODUCED."""

from __future__ import division

import multiprocessing
import os
import sys
import time

{constants}

os.chdir(os.path.dirname(os.path.abspath(__file__)))
os.environ.update(ENV)

import numpy as np
'''

_VALUES = '''
def judge(outputs, data):
    """An element is right if it is within rounding of its true value. Where a tie leaves it open, anything is."""
    actual, expected, allowed = np.asarray(outputs[OUTPUT]), data["expected"], data["allowed"]
    if actual.shape != expected.shape:
        return "The shape is %s, and should be %s." % (actual.shape, expected.shape)
    with np.errstate(all="ignore"):
        right = {right}
    wrong = np.flatnonzero(~right)
    if wrong.size >= FEWEST_WRONG:
        found = (wrong.size, actual.size, wrong[:6], actual.flat[wrong[:6]], expected.flat[wrong[:6]])
        return "%d of %d values are wrong.\\nposition %s\\nactual   %s\\nexpected %s" % found
'''
_NUMBERS = "(actual == expected) | (abs(actual.astype(np.float64) - expected) < allowed) | np.isinf(allowed)"
_BY_KIND = {"U": "actual.astype(expected.dtype.kind) == expected", "c": _NUMBERS.replace("float64", "complex128")}

_ATTEMPT = '''
def attempt(pipe):
    """Sends the symptom seen, and its details."""
    with np.load("data.npz") as file:
        data = dict(file)
    inputs = [data["input_%d" % index] for index in range(INPUT_COUNT)]{marking}
    pipe.send("%s %s" % (RUNTIME, start()))
    try:
        run, deadline = load(), time.time() + SECONDS / 2{earlier}
        for _ in range(RUNS):
{loop}
            if time.time() > deadline:
                break
        del run
    except Exception as error:
        text = "%s" % (error,)
        return pipe.send(({refusal}, text))
    pipe.send(("right", {right!r}))
'''
_MARKING = """
    try:  # glibc then fills new memory with the marker, so that what is never written cannot be right by luck.
        import ctypes

        ctypes.CDLL(None).mallopt(-6, MARKER ^ 0xFF)
    except Exception:
        pass"""
_EARLIER = """
        for call in range(EARLIER_CALLS):  # The fault shows only in a session that has been called before.
            run([data["earlier_%d_%d" % (call, index)] for index in range(INPUT_COUNT)])"""
_JUDGING = """\
            wrong = judge(run(inputs), data)
            if wrong:
                return pipe.send(("differs", wrong))"""
_SAME_REFUSAL = '"refused" if sum(word in text for word in WORDS) >= 0.8 * len(WORDS) else "failed"'

_MAIN = f'''
def main():
    """The runtime gets a process of its own, as it may crash or hang."""
    forks = hasattr(os, "fork") and hasattr(multiprocessing, "get_context")
    context = multiprocessing.get_context("fork") if forks else multiprocessing
    pipe, other_end = context.Pipe()
    child = context.Process(target=attempt, args=(other_end,))
    child.start()
    other_end.close()
    seen, text = "failed", "The runtime did not start."
    try:
        print(pipe.recv())
        seen, text = "crashed", "The process died."
        seen, text = pipe.recv() if pipe.poll(SECONDS) else ("hung", "No result after %d s." % SECONDS)
    except EOFError:
        child.join(10)
        text += " Its exit status was %s." % child.exitcode
    if child.is_alive():
        os.kill(child.pid, 9)
    child.join()
    print(text)
    if seen not in (SYMPTOM, "right"):
        print("{INCONCLUSIVE}: it could not run here, or goes wrong in another way, which may hide the fault.")
    print("{REPRODUCED}" if seen == SYMPTOM else "{NOT_REPRODUCED}")


if __name__ == "__main__":
    main()
'''


def script(loader: Loader, constants: Mapping[str, Any], *, kind: str = "f") -> str:
    """`constants` has WORDS for a refusal, and OUTPUT for wrong values, whose dtype is of that `kind`."""
    lines = "\n".join(f"{name} = {_literal(value)}" for name, value in {**loader.constants, **constants}.items())
    judged = "OUTPUT" in constants
    attempt = _ATTEMPT.format(
        marking=_MARKING if constants["MARKER"] is not None else "",
        earlier=_EARLIER if "EARLIER_CALLS" in constants else "",
        loop=_JUDGING if judged else "            run(inputs)",
        refusal=_SAME_REFUSAL if "WORDS" in constants else '"failed"',
        right="The result is right." if judged else "The model ran.",
    )
    judge = _VALUES.format(right=_BY_KIND.get(kind, _NUMBERS)) if judged else ""
    parts = (_HEAD.format(constants=lines), loader.code, judge, attempt, _MAIN)
    return inlined("\n\n\n".join(part.strip("\n") for part in parts if part) + "\n")


def telling_words(message: str) -> list[str]:
    """A message ends with its reason. Paths, numbers, quoted names and C++ signatures change between releases."""
    plain = re.sub(r"'[^'\s]*'|\"[^\"\s]*\"|\S*(?:[/\\\d]|::)\S*", " ", message)
    words = list(dict.fromkeys(reversed(re.findall(r"[A-Za-z_]{3,}", plain))))
    return words[:_TELLING_WORDS][::-1] or message.split()[-_TELLING_WORDS:]


def _literal(value: Any) -> str:
    """In ASCII, and the same text on Python 2, where only a `u` string reads such escapes."""
    if isinstance(value, str):
        return ("" if value.isascii() else "u") + ascii(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items},)" if len(value) == 1 else f"({items})"
    return f"float('{value}')" if isinstance(value, float) and value - value != 0 else ascii(value)
