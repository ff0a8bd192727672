"""The names in ONNX Runtime's binary. It ignores names that it does not know, and has no list of those that it does."""

from __future__ import absolute_import, division

import glob
import mmap
import os
import re

from ....worker.hints import Any  # noqa: F401

_ENDINGS = [
    "Fusion",
    "FusionL1",
    "FusionL2",
    "Transformer",
    "Elimination",
    "Optimizer",
    "Folding",
    "Remover",
    "Rewrite",
    "Sharing",
]
_OTHERS = [
    "EliminateIdentity",
    "EliminateSlice",
    "EliminateDropout",
    "FuseReluClip",
    "GeluApproximation",
    "WhereDummyDq",
]
# Functions and base classes that are named like passes, and passes that are needed to run at all.
_NOT_PASSES = re.compile(r"Generate|RuleBased|Memcpy|InsertCast|RemoveDuplicate|(Graph|SelectorAction)Transformer")
_NAME = re.compile(b"\0(?:N11onnxruntime[0-9]+)?([A-Z][A-Za-z0-9_]{3,60}?)E?\0$")


class Binary(object):
    def __init__(self, package, plug_in=None):
        # type: (str, str | None) -> None
        folder = os.path.join(package, "capi")
        paths = glob.glob(os.path.join(folder, "onnxruntime_pybind11_state*"))
        paths += sorted(glob.glob(os.path.join(folder, "libonnxruntime*")), key=os.path.getsize)
        self.files = []  # type: list[Any]
        for path in paths + ([plug_in] if plug_in else []):
            with open(path, "rb") as file:
                self.files.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self._spelt = {}  # type: dict[str, bool]
        self._optimizers = None  # type: list[str] | None

    def spells(self, name):
        # type: (str) -> bool
        if name not in self._spelt:
            self._spelt[name] = any(_is_spelt_in(file, name.encode("utf-8")) for file in self.files)
        return self._spelt[name]

    def holder(self):
        # type: () -> Any
        """The file with the names. A build linked against a library elsewhere has none."""
        return next((file for file in self.files if _is_spelt_in(file, b"ConstantFolding")), None)

    def optimizers(self):
        # type: () -> list[str]
        """Graph transformers and rewrite rules. A few are classes that go by another name, and switch nothing."""
        if self._optimizers is None:
            holder = self.holder()
            literal = {name for ending in _ENDINGS for name in _ending_in(holder, ending + "\0")}
            self._spelt.update(dict.fromkeys(literal, True))
            classes = {name for ending in _ENDINGS for name in _ending_in(holder, ending + "E\0")}
            names = {name for name in literal | classes | set(_OTHERS) if not _NOT_PASSES.match(name)}
            self._optimizers = sorted(name for name in names if name + "L1" not in names and self.spells(name))
        return self._optimizers


def _ending_in(file, ending):
    # type: (Any, str) -> Any
    tail = ending.encode("ascii")
    at = -1 if file is None else file.find(tail, 0)
    while at >= 0:
        match = _NAME.search(file[max(0, at - 90) : at + len(tail)])
        if match:
            yield str(match.group(1).decode("ascii"))
        at = file.find(tail, at + 1)


def _is_spelt_in(binary, name):
    # type: (Any, bytes) -> bool
    if binary.find(name + b"\0") >= 0:
        return True
    # The compiler folds some names into the code, and then only the class of that name shows, in a mangled symbol.
    if binary.find(str(len(name)).encode("ascii") + name + b"E") < 0:
        return False
    # But the class PadFusion answers to "Pad_Fusion".
    starts = [word.start() for word in re.finditer(b"[A-Z]", name)][1:]
    return not any(binary.find(b"\0" + name[:start] + b"_" + name[start:] + b"\0") >= 0 for start in starts)
