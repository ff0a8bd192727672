"""The same call on other memory, another backend, another type or another device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opblame.formats.torch.rewrites.patch import Code, Culprit
from opblame.remedies.rule import Candidate, Rank, Site, rule
from opblame.runtimes.torch.remote.layouts import plain_strides

_ATTRIBUTES = {
    "backends.mkldnn.enabled": ("cpu", "turn oneDNN (mkldnn) off", False),
    "backends.cudnn.benchmark": ("cuda", "turn cuDNN's benchmarking off", False),
    "backends.cudnn.deterministic": ("cuda", "keep to cuDNN's deterministic algorithms", True),
    "backends.cudnn.enabled": ("cuda", "turn cuDNN off", False),
}
# A function that sets, the one that reads, and a word in the ops that it bears on.
_FUNCTIONS = {
    "_C._set_nnpack_enabled": ("_C._get_nnpack_enabled", "turn NNPACK off", "conv"),
    "backends.cuda.enable_flash_sdp": ("backends.cuda.flash_sdp_enabled", "turn flash attention off", "ttention"),
    "backends.cuda.enable_cudnn_sdp": ("backends.cuda.cudnn_sdp_enabled", "turn cuDNN's attention off", "ttention"),
}
_TF32 = ("backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32")


def _is_strided(culprit: Culprit, name: str) -> bool:
    layout = culprit.graph.layouts[name]
    return "shape" in layout and (bool(layout["offset"]) or layout["strides"] != plain_strides(layout["shape"]))


@rule("contiguous", Rank.RESPELL)
def contiguous(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    strided = [name for name in culprit.step["inputs"] if _is_strided(culprit, name)]
    weights = [name for name in strided if name in culprit.graph.live and culprit.is_module]
    if weights or (culprit.is_module and "body" not in culprit.step):
        yield culprit.patched("make the weights contiguous", "make_weights_contiguous")
    if strided != weights:
        yield culprit.wrapped("make the inputs contiguous", "contiguous")
    if strided and culprit.is_module and culprit.call:
        yield culprit.with_function("make the inputs and the weights contiguous", "contiguous")


@rule("channels-last", Rank.REARRANGE)
def channels_last(site: Site) -> Iterator[Candidate]:
    if len((culprit := Culprit.at(site)).shape()) == 4 and not culprit.graph.program.is_lowered:
        yield culprit.wrapped("lay the input out with channels last", "channels_last")


@rule("backend", Rank.REARRANGE)
def backend_off(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    if culprit.graph.program.is_lowered:
        return
    present, device = _settings(culprit), culprit.graph.program.description["device"]
    for key, (where, what, value) in _ATTRIBUTES.items():
        if where == device and present.get(key, value) != value:
            yield culprit.wrapped(f"{what} there only", "with_setting", setting=key, setting_value=value)
    if culprit.step.get("fused"):
        yield culprit.wrapped("turn the fast path off there only", "without_fast_path")
    ops = f"{culprit.step['op']} {culprit.op}"
    for key, (getter, what, word) in _FUNCTIONS.items():
        if present.get(key) and word in ops:
            yield culprit.wrapped(f"{what} there only", "with_switch", getter=getter, setter=key, setting_value=False)


@rule("elsewhere", Rank.MOVE)
def elsewhere(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    kinds = {culprit.graph.layouts[name]["dtype"] for name in culprit.step["inputs"]}
    for key in (key for key in _TF32 if culprit.graph.tf32 and _settings(culprit).get(key)):
        yield culprit.wrapped(f"turn {key} off there only", "with_setting", setting=key, setting_value=False)
    places: dict[str, Any] = {}
    if kinds & {"float16", "bfloat16"}:
        places["compute it in float32"] = Code("torch.float32")
    if "float64" not in kinds and not culprit.graph.program.is_lowered:
        places["compute it in float64"] = Code("torch.float64")
    if culprit.graph.program.description["device"] != "cpu":
        places["compute it on the CPU"] = "cpu"
    for summary, to in places.items():
        if culprit.is_module:
            yield culprit.patched(summary, "move_module", to=to)
        else:
            yield culprit.with_function(summary, "moved", to=to)


@rule("one-thread", Rank.COSTLY)
def one_thread(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    if culprit.graph.program.description["device"] == "cpu" and _settings(culprit)["set_num_threads"] > 1:
        options = {"getter": "get_num_threads", "setter": "set_num_threads", "setting_value": 1}
        yield culprit.wrapped("use one thread there only", "with_switch", **options)


def _settings(culprit: Culprit) -> dict[str, Any]:
    program = culprit.graph.program
    return {**program.description["settings"], **program.target.settings}
