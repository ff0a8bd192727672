"""What a format or a runtime declares of itself, in its folder's `__init__.py`."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Part:
    """Something in a plug-in's folder, spelled `module:name`. It is imported on first use, and must then be there."""

    path: str

    def get(self) -> Any:
        return pkgutil.resolve_name(self.path)


class Sign(IntEnum):
    """How sure a format is that a path holds one of its models."""

    NONE = 0
    SUFFIX = 1
    LIKELY = 2
    UNSHARED_SUFFIX = 3
    SURE = 4


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of model file. Only the first three fields are needed."""

    title: str
    suffixes: tuple[str, ...]
    # (Source) -> Model. None for a sealed format: a runtime's own, which can be run and never read or cut.
    load: Part | None
    # The suffixes of the files that go with a sealed model's, under the same stem.
    beside: tuple[str, ...] = ()
    # What a path and its first 8 bytes show, beyond the suffix. The path may be a folder, or not exist.
    sign: Callable[[Path, bytes], Sign] = lambda path, start: Sign.NONE
    # (path, outputs) -> Graph, with no runtime.
    read: Part | None = None
    # The runtime that runs such a model by default, and (path) -> bool: whether even reading this one needs it.
    home: str | None = None
    needs_home: Part | None = None
    # True if loading a model runs its code.
    is_program: bool = False
    # (Graph, feeds, guarded) -> the graph with every output's shape stated, and each output's type and shape if known.
    stated: Part | None = None
    # Subclasses of model.editing.Editor, model.mixing.Mixer, boundary's Dialect and knowledge's Subject.
    editor: Part | None = None
    mixer: Part | None = None
    dialect: Part | None = None
    subject: Part | None = None
    # (Graph) -> Trace, where graphs are traced from code.
    trace: Part | None = None
    # (Subject, Platform) -> what `check` holds against the model as a whole.
    blockers: Part | None = None
    # The package whose modules hold its `@rule`s, and the module with the REWRITES and GENERAL of `check --fix`.
    rewrites: Part | None = None
    porting: Part | None = None
    # The class behind model.draws.Drawer, for `selftest`.
    drawer: Part | None = None

    @property
    def sealed(self) -> bool:
        return self.load is None


@dataclass(frozen=True, kw_only=True)
class Converter:
    """A program that makes a runtime's own files of a model: `class Converter` in `remote/converter.py`."""

    name: str
    # The import name that shows it to be installed, and what the keys of its settings begin with.
    module: str
    prefix: str
    # True if it runs only where one of those settings is given.
    optional: bool = False
    # True if its result holds for one set of input shapes.
    for_shapes: bool = False


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A program that runs models. It needs two fields, and `class Runtime(Adapter)` in `remote/adapter.py`."""

    reads: tuple[str, ...]
    package: str
    # The import names of which one must be installed, if not the folder's name, and other packages that provide it.
    modules: tuple[str, ...] = ()
    other_packages: tuple[str, ...] = ()
    default_device: str = "cpu"
    # Its sealed formats by name, which are among `reads`, and what makes such a file of each trial.
    formats: Mapping[str, Format] = field(default_factory=dict)
    converter: Converter | None = None
    # True if it must be told the order of a model's inputs, and the types and shapes of its outputs.
    needs_ends: bool = False
    # True if it also fuses away an output that one node reads, so that a cut's must be given a second reader.
    loses_outputs: bool = False
    # Where the adapter runs here and needs only a shell on the device: (the reproducer's parts) -> `repro.sh`.
    shell_script: Part | None = None
    # The methods that trade digits for speed, each with the settings that turn it off.
    fast_algorithms: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Where a program ignores its inputs' strides: the values of the trial's option `memory_format`.
    memory_formats: tuple[str, ...] = ()
    # It lies under the user's environment.
    env: Mapping[str, str] = field(default_factory=dict)
    # It multiplies the time after which a trial counts as hung.
    patience: float = 1.0
    # (version, device) -> Recipe, for `==VERSION`.
    recipe: Part | None = None
    # (Target) -> its Switches, and the settings that turn every optimisation off.
    switches: Part | None = None
    everything_off: Mapping[str, Any] = field(default_factory=dict)
    # (settings) -> the lines that apply them in an application.
    fix_code: Part | None = None
    # What a reproducer carries in place of the whole adapter: its base class with `version`, `takes` and `load`.
    loading: Part | None = None
    # (Piece, Target, folder) -> Loader, where a reproducer needs more than an adapter and the package's files.
    script: Part | None = None
    # The settings with which it may stand in for an op that the replay lacks. None if it may not.
    stand_in: Mapping[str, Any] | None = None
    # The modules on whose import `opblame record` calls `install(module)` in `remote/hook.py`.
    recorded: tuple[str, ...] = ()
    # The package with the RUNTIMES, CATALOG and BOARD of `check`. One runtime declares every platform.
    platforms: Part | None = None
    # The line that takes a model out of training mode.
    evaluation_code: str = "model(x, training=False)"
