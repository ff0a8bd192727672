"""Checkpoints, SavedModels and Keras files, which a worker with TensorFlow turns into a frozen graph."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from opblame.errors import OpblameError, UsageError
from opblame.formats.graphdef.ends import sinks
from opblame.formats.graphdef.protos import GraphDef, MetaGraphDef
from opblame.model.load import Source
from opblame.model.package import Blob

_KERAS = (".h5", ".hdf5", ".keras")
_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")


def is_needed(path: Path) -> bool:
    return not path.is_file() or path.suffix.lower() in (*_KERAS, ".meta") or path.name in _SAVED_MODEL


def freeze(source: Source) -> tuple[GraphDef, dict[str, str], list[str]]:
    """The graph, its outputs with their names, and notes. The target is asked first, since it will load the model."""
    path = source.path.parent if source.path.name in _SAVED_MODEL else source.path
    outputs: Sequence[str] = source.outputs
    if path.suffix.lower() in _KERAS and path.is_file():
        kind, folder, files = "keras", path.parent, [path]
    elif any((path / name).exists() for name in _SAVED_MODEL):
        kind, folder = "saved_model", path
        files = [each for part in ("saved_model.pb*", "variables/*", "assets/*") for each in sorted(path.glob(part))]
    else:
        path = _meta_file(path)
        kind, folder, files = "checkpoint", path.parent, _checkpoint_files(path)
        outputs = outputs or sinks(_graph_in(path))
    sent = {each.relative_to(folder).as_posix(): [Blob(each.read_bytes())] for each in files if each.is_file()}
    complaints = []
    for worker in (source.target, source.reference):
        if worker is None or worker.runtime != "tensorflow":
            continue
        try:
            frozen: Any = worker.call("freeze", sent, kind=kind, name=path.name, outputs=list(outputs))
        except OpblameError as error:
            complaints.append(error)
            continue
        notes = [f"The model was frozen by {worker.label}; nodes have that graph's names.", *frozen["notes"]]
        if complaints:
            notes.append(f"The target itself cannot load {path.name}: {str(complaints[0]).splitlines()[0]}")
        return GraphDef.FromString(bytes(frozen["graph"])), dict(frozen["outputs"]), notes
    if not complaints:
        raise UsageError(f"Only TensorFlow can read {path}. Choose --target tensorflow, or give the converted model.")
    raise complaints[0]


def _meta_file(path: Path) -> Path:
    """Given that file, a checkpoint's prefix, or a folder, whose `checkpoint` file names the latest."""
    if not path.is_dir():
        return path if path.suffix == ".meta" else path.with_name(path.name + ".meta")
    state = path / "checkpoint"
    named = re.search(r'^model_checkpoint_path: "(.*)"', state.read_text(), re.MULTILINE) if state.is_file() else None
    if named and (latest := path / f"{Path(named[1]).name}.meta").is_file():
        return latest
    found = sorted(path.glob("*.meta"))
    if len(found) > 1:
        raise UsageError(f"{path} holds {len(found)} checkpoints. Name one, such as {found[-1]}.")
    return found[0]


def _checkpoint_files(meta: Path) -> list[Path]:
    parts = re.compile(re.escape(meta.stem) + r"(\.index|\.data-\d+-of-\d+)?")
    values = [each for each in sorted(meta.parent.iterdir()) if parts.fullmatch(each.name) and each.is_file()]
    if not any(each.suffix != ".index" for each in values):
        raise UsageError(
            f"{meta} holds the graph only. Put {meta.stem}.index and {meta.stem}.data-* beside it, for the weights."
        )
    return [meta, *values]


def _graph_in(meta: Path) -> GraphDef:
    try:
        return MetaGraphDef.FromString(meta.read_bytes()).graph_def
    except DecodeError:
        raise UsageError(f"{meta} is cut short, damaged or in another format. Save or copy it again.") from None
