"""A platform, as the rules see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from packaging.version import Version

from opblame.model.graph import Node
from opblame.model.topology import Topology


@dataclass(frozen=True, kw_only=True)
class Platform:
    """What a model is checked against: a release of a parser or a runtime, perhaps on a board.

    `parser` and `release` choose the rules. `ops` is None where there is no list. `facts` is a fingerprint.
    """

    name: str
    title: str
    parser: str
    release: Version | None
    ops: frozenset[str] | None = None
    opsets: tuple[int, int] | None = None
    source: str = ""
    rtx_release: Version | None = None
    facts: Mapping[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    # Whether a node goes before the parser sees it, and whether an op that it lacks is a plugin's.
    absorbs: Callable[[Topology, Node], bool] = lambda topology, node: False
    is_plugin: Callable[[str], bool] = lambda op: False
