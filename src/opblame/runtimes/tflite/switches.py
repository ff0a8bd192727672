"""TFLite's switches: its delegates, its sets of kernels, and its GPU's precision. Old releases have none."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.runtimes.tflite.remote.gpu import FULL_PRECISION
from opblame.targets.target import Target

_RESOLVER, _DELEGATES = "experimental_op_resolver_type", "experimental_delegates"
_LATEST_FEATURES = "experimental_default_delegate_latest_features"


def switches(target: Target) -> Iterator[Switch]:
    keywords = set(target.call("keywords"))
    return (switch for switch in _candidates(target) if keywords.issuperset(switch.settings))


def _candidates(target: Target) -> Iterator[Switch]:
    settings = target.settings
    if not settings.get(FULL_PRECISION):
        yield Switch("precision", "float32 on the GPU", {FULL_PRECISION: True})
    if settings.get(_LATEST_FEATURES):
        yield Switch("pass", "XNNPACK's latest features off", {_LATEST_FEATURES: False})
    yield Switch("pass", "each op delegated on its own", {"experimental_disable_delegate_node_fusion": True})
    yield Switch("threads", "one thread", {"num_threads": 1})
    if settings.get(_DELEGATES):
        yield Switch("level", "the external delegates off", {_DELEGATES: []})
    # It ends memory reuse, and on most releases also keeps XNNPACK away.
    yield Switch("level", "every tensor preserved", {"experimental_preserve_all_tensors": True})
    if settings.get(_RESOLVER) != "BUILTIN_REF":
        yield Switch("level", "the XNNPACK delegate off", {_RESOLVER: "BUILTIN_WITHOUT_DEFAULT_DELEGATES"})
    yield Switch("level", "the reference kernels", {_RESOLVER: "BUILTIN_REF"})
