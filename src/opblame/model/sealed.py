"""A runtime's own file has no graph, so it borrows its inputs and outputs, or the runtime is asked for them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Graph, Input, Sealed
from opblame.model.load import Worker, format_of
from opblame.model.package import Blob, Package
from opblame.model.plugins import format_named, runtimes


def built_from(path: Path, original: Graph) -> Sealed:
    if not any({format_of(path), original.format} <= set(runtime.reads) for runtime in runtimes().values()):
        raise UsageError(f"The original is a {original.format} model. Give the model that {path} was built from.")
    given = original.package()
    package = replace(_package(path), outputs=original.outputs, arguments=given.arguments)
    if format_named(original.format).is_program:  # it says how its results are nested
        package = replace(package, files={**given.files, **package.files})
    return Sealed(package, original.inputs, original)


def as_told_by(path: Path, target: Worker) -> Sealed:
    """For a runtime whose adapter has `do_ends`."""
    package = _package(path)
    told = target.call("ends", package.files, entry=package.entry)
    inputs = [Input(name, np.dtype(dtype), shape and tuple(shape)) for name, dtype, shape in told["inputs"]]
    return Sealed(replace(package, outputs=told["outputs"], arguments={"aliases": {}}), inputs)


def _package(path: Path) -> Package:
    format = format_named(name := format_of(path))
    files = {(entry := f"model{format.suffixes[0]}"): path}
    files |= {f"model{suffix}": path.with_suffix(suffix) for suffix in format.beside}
    if missing := [each for each in files.values() if not each.is_file()]:
        raise UsageError(f"{path} is {format.title}, and its weights are missing. Put {missing[0].name} beside it.")
    return Package(name, {name: [Blob(each.read_bytes())] for name, each in files.items()}, entry, ())
