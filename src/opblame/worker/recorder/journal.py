"""Writes down models and their calls. The manifest is whole after every step, so a crash keeps it."""

from __future__ import absolute_import, division

import atexit
import hashlib
import io
import os
import sys
import threading
import zlib

import numpy as np

from ..hints import Any  # noqa: F401
from . import folder, surroundings
from .imports import settings
from .tap import guarded, note
from .trail import Trail

LARGEST_MODEL = 2 << 30
LARGEST_TENSOR = 256 << 20
_MOST_MODELS = 16
# Warm-ups repeat one made-up input. This many repeats are passed over while waiting for another.
_MOST_REPEATS = 64
_models = []  # type: list[Model]


def tensor(name, value, **facts):
    # type: (Any, Any, **Any) -> dict[str, Any]
    """`facts` may give "quantization", or the "dtype" and "strides" (in elements) lost on the way to numpy."""
    array = np.asarray(value)
    strides = [stride // max(array.itemsize, 1) for stride in array.strides]
    entry = {"name": name, "dtype": array.dtype.name, "shape": list(array.shape), "strides": strides}
    if array.dtype.isbuiltin == 2:  # bfloat16 and its kin
        array = array.astype(np.float32)
    elif array.dtype.hasobject and all(isinstance(item, (bytes, type(b"".decode()))) for item in array.flat):
        array = np.array(array.tolist())
    return dict(entry, array=array, **facts)


def weight(name, array):
    # type: (Any, Any) -> dict[str, Any]
    """Besides a checksum, enough to tell other weights from the same ones rounded."""
    flat = np.ascontiguousarray(array).reshape(-1)
    spread = flat[:: max(1, flat.size // 16) | 1][:16].astype(np.float64)
    entry = {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}
    return dict(entry, crc32=_crc(flat), sample=[repr(float(value)) for value in spread])


def _crc(array):
    # type: (Any) -> int
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data) & 0xFFFFFFFF


def leaves(name, nest, is_tensor, depth=0):
    # type: (str, Any, Any, int) -> list[tuple[str, Any]]
    """The tensors in nested lists and mappings, with names such as `out.0.boxes`."""
    if is_tensor(nest):
        return [(name, nest)]
    if hasattr(nest, "items") and hasattr(nest, "keys"):
        parts = sorted(nest.items(), key=lambda pair: str(pair[0]))
    else:
        parts = list(enumerate(nest[:256])) if isinstance(nest, (list, tuple)) else []
    named = [("%s.%s" % (name, key) if name else str(key), part) for key, part in parts if depth < 6]
    return [leaf for key, part in named for leaf in leaves(key, part, is_tensor, depth + 1)]


def new_model(runtime, name, **facts):
    # type: (str, str, **Any) -> Model | None
    """None once there are enough. `facts` go into the manifest: "device", "settings", "training", "weights"."""
    if len(_models) >= _MOST_MODELS:
        note("Only a process's first %d models were recorded." % _MOST_MODELS)
        return None
    _models.append(Model(runtime, name, facts))
    return _models[-1]


def file_model(runtime, source, suffix, beside=(), **facts):
    # type: (str, Any, str, Any, **Any) -> Model | None
    """A model given as a path or as a bytearray. `beside` names the files that it refers to, relative to its own."""
    is_path = not isinstance(source, bytearray)
    name = os.path.basename(source) if is_path else "model" + suffix
    identity = (runtime, facts, _identity(source) if is_path else hashlib.sha256(source).hexdigest())
    for earlier in _models:
        if earlier.identity == identity:  # Some applications load their model anew for each image.
            return earlier
    model = new_model(runtime, name, **facts)
    if model is not None:
        model.identity = identity
        guarded("the model's file", model.keep_files, source, name if beside else "model" + suffix, beside)
    return model


def _identity(path):
    # type: (str) -> Any
    state = os.stat(path)
    return os.path.realpath(path), state.st_size, state.st_mtime


class Model(object):
    def __init__(self, runtime, name, facts):
        # type: (str, str, dict[str, Any]) -> None
        self.identity = None  # type: Any
        self._lock, self._repeats = threading.RLock(), 0
        self._seen = set()  # type: set[Any]
        self._manifest = dict(facts, runtime=runtime, name=name, python=sys.executable, calls=[])  # type: Any
        self._process, self.folder = os.getpid(), folder.new_model(settings["out"])
        self._trail = Trail(self.folder, self.update)
        self.update(environment=guarded("the machine", surroundings.machine, facts.get("device", "cpu")) or {})
        atexit.register(guarded, "the libraries", self._note_libraries)

    @property
    def wants_more(self):
        # type: () -> bool
        return self._trail.is_open or self._wants_whole_calls

    @property
    def _wants_whole_calls(self):
        # type: () -> bool
        return len(self._seen) < settings["calls"] and self._repeats < _MOST_REPEATS

    def update(self, **facts):
        # type: (**Any) -> None
        with self._lock:
            self._manifest.update(facts)
            folder.write_json(os.path.join(self.folder, folder.MANIFEST), self._manifest)

    def place_on(self, device):
        # type: (str) -> None
        """For a runtime that chooses its device only once the model has loaded."""
        self.update(device=device)
        if device != "cpu":
            self.update(environment=surroundings.machine(device))

    def _note_libraries(self):
        # type: () -> None
        if self._process == os.getpid():
            self.update(libraries=surroundings.libraries())

    def keep_files(self, source, name, beside=()):
        # type: (Any, str, Any) -> None
        """Copies and hashes the model's file, and those beside it."""
        digest, size = hashlib.sha256(), len(source)
        if isinstance(source, bytearray):
            files = [(name, lambda: io.BytesIO(source))]  # type: list[tuple[str, Any]]
        else:
            inside = [each for each in beside if not os.path.isabs(each) and ".." not in each.split("/")]
            paths = [(name, source)] + [(each, os.path.join(os.path.dirname(source), each)) for each in inside]
            files = [(each, lambda path=path: io.open(path, "rb")) for each, path in paths]
            size = sum(os.path.getsize(path) for _, path in paths)
        if size > LARGEST_MODEL:
            note("%s is over %d GiB, so it was neither saved nor hashed." % (name, LARGEST_MODEL >> 30))
            return
        for each, opened in files:
            with opened() as file:
                self._store(each, lambda copy, file=file: _copy(file, copy, digest))
        self.update(file=name, beside=[each for each, _ in files[1:]], sha256=digest.hexdigest())

    def _store(self, name, write):
        # type: (str, Any) -> None
        path = os.path.join(self.folder, name)
        if not os.path.isdir(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path))
        try:
            with open(folder.draft_of(path), "wb") as file:
                write(file)
            os.rename(folder.draft_of(path), path)
        finally:
            if os.path.exists(folder.draft_of(path)):  # The application may need the room on a full disk.
                os.remove(folder.draft_of(path))

    def begin(self, inputs, by_place=False):
        # type: (list[dict[str, Any]], bool) -> Any
        """Saves the inputs before the runtime can crash. Returns a function that takes the outputs, or None.

        `by_place` says that the application gets the outputs as a list whose order it did not choose.
        """
        if self._process != os.getpid():
            self._move_after_fork()
        with self._lock:
            trail = self._trail
            is_trailed, number = guarded("every call", trail.begin, inputs), trail.calls
            end_whole = self._wants_whole_calls and self._keep_whole(inputs, by_place, number)

        def end(outputs):
            # type: (list[dict[str, Any]]) -> None
            if is_trailed:
                with self._lock:
                    guarded("every call", trail.add, number, "outputs", outputs)
            if end_whole:
                end_whole(outputs)

        return end if is_trailed or end_whole else None

    def _keep_whole(self, inputs, by_place, number):
        # type: (list[dict[str, Any]], bool, int) -> Any
        mark = tuple(_crc(each["array"]) for each in inputs if _can_store(each["array"]))
        if mark in self._seen:
            self._repeats += 1
            return None
        self._seen.add(mark)
        stem = "call-%d" % len(self._seen)
        stored = self._stored(stem + "-input", inputs)
        call = {"inputs": stored, "outputs": None, "outputs_by_place": by_place, "number": number}
        self._manifest["calls"].append(call)
        self.update()
        guarded("the libraries", self._note_libraries)

        def end(outputs):
            # type: (list[dict[str, Any]]) -> None
            call["outputs"] = self._stored(stem + "-output", outputs)
            self.update()

        return end

    def _move_after_fork(self):
        # type: () -> None
        """A forked process writes a folder of its own, with links to the model's files."""
        earlier, self._lock = self.folder, threading.RLock()
        self._process, self.folder, self._seen = os.getpid(), folder.new_model(settings["out"]), set()
        self._trail = Trail(self.folder, self.update)
        self.update(calls=[], trail=[], trail_is_cut=False)
        for name in os.listdir(earlier):
            if not name.startswith((".", "call")):
                guarded("the model's file", os.link, os.path.join(earlier, name), os.path.join(self.folder, name))

    def _stored(self, stem, tensors):
        # type: (str, list[dict[str, Any]]) -> list[dict[str, Any]]
        entries = []
        for place, each in enumerate(tensors):
            entry, array = {key: value for key, value in each.items() if key != "array"}, each["array"]
            if _can_store(array):
                entry["file"] = "%s-%d.npy" % (stem, place)
                plain = np.asarray(array, order="C")
                self._store(entry["file"], lambda file, plain=plain: _save(file, plain))
            else:
                note(
                    "%s is not a plain tensor under %d MiB, so it was left out." % (each["name"], LARGEST_TENSOR >> 20)
                )
            entries.append(entry)
        return entries


class _Stream(object):
    """Given a real file, numpy writes past Python, and its error no longer says that the disk is full."""

    def __init__(self, file):
        # type: (Any) -> None
        self.read, self.write = file.read, file.write


def _save(file, array):
    # type: (Any, Any) -> None
    np.save(_Stream(file), array, allow_pickle=False)  # type: ignore[call-overload, unused-ignore]


def _can_store(array):
    # type: (Any) -> bool
    return not array.dtype.hasobject and array.nbytes <= LARGEST_TENSOR


def _copy(source, sink, digest):
    # type: (Any, Any, Any) -> None
    for data in iter(lambda: source.read(1 << 20), b""):
        digest.update(data)
        sink.write(data)
