"""The same result from other functions."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opblame.formats.torch.attributes import attributes_of
from opblame.formats.torch.rewrites.patch import Culprit
from opblame.remedies.rule import Candidate, Declined, Rank, Site, rule

_SPELLED_OUT = {
    r"conv\dd": ("compute the convolution as a matrix product", "conv_as_products"),
    r"conv_transpose\dd": ("convolve a spread-out input instead", "conv_transpose_as_conv"),
    r"linear": ("compute it as a plain matrix product", "linear_as_product"),
    r"max_pool\dd": ("take the maximum of shifted slices", "max_pool_as_maxima"),
    r"layer_norm": ("spell the normalisation out", "layer_norm_spelled_out"),
    r"group_norm": ("spell the normalisation out", "group_norm_spelled_out"),
    r"batch_norm": ("spell the normalisation out", "batch_norm_spelled_out"),
    r"softmax": ("spell the softmax out", "softmax_spelled_out"),
    r"log_softmax": ("spell the softmax out", "log_softmax_spelled_out"),
    r"gelu": ("spell the GELU out", "gelu_spelled_out"),
    r"scaled_dot_product_attention": ("spell the attention out", "attention_spelled_out"),
    r"instance_norm": ("spell the normalisation out", "instance_norm_spelled_out"),
    r"triu|tril": ("mask the triangle out", "triangle_by_mask"),
}
_BY_TABLES = {
    "avg_pool": "avg_pool_by_tables",
    "max_pool": "max_pool_by_tables",
    "adaptive_avg_pool": "adaptive_avg_pool_by_tables",
    "adaptive_max_pool": "adaptive_max_pool_by_tables",
}


@rule("explicit", Rank.RESPELL)
def explicit(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    if not re.fullmatch(r"conv(_transpose)?\dd", culprit.op) or len(culprit.shape()) != len(culprit.shape(1)):
        return
    padding = attributes_of(culprit.step).get("padding", 0)
    pads = padding if isinstance(padding, list) else [padding]
    if "transpose" not in culprit.op and not isinstance(padding, str) and any(pads):
        yield culprit.with_function("pad the input first", "conv_padded_first")
    if culprit.shape(2):
        yield culprit.with_function("add the bias afterwards", "conv_then_bias")


@rule("spell-out", Rank.LOWER)
def spell_out(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    found = next((entry for pattern, entry in _SPELLED_OUT.items() if re.fullmatch(pattern, culprit.op)), None)
    if found is None or culprit.call is None:
        return
    attributes = attributes_of(culprit.step)
    if culprit.op.endswith("_norm") and not culprit.call["call"].startswith("nn."):
        raise Declined("it is written for torch.nn.functional's form")
    for name in ("ceil_mode", "return_indices", "training", "dropout_p"):
        if attributes.get(name):
            raise Declined(f"it does not cover {name}")
    if isinstance(attributes.get("padding"), str) or ("softmax" in culprit.op and "dim" not in attributes):
        raise Declined("its padding or axis is implicit")
    yield culprit.with_function(*found)


@rule("tables", Rank.LOWER)
def tables(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    if culprit.call is None or not culprit.call["call"].startswith("nn.") or len(culprit.call["outputs"]) != 1:
        return
    attributes = attributes_of(culprit.step)
    if (pool := re.fullmatch(r"(\w+_pool)(\d)d", culprit.op)) and pool[1] in _BY_TABLES:
        yield culprit.with_function("pool one axis at a time, by gathering", _BY_TABLES[pool[1]], rank=int(pool[2]))
    elif culprit.op == "pad":
        yield culprit.with_function("pad by gathering", "pad_by_tables")
    elif culprit.op in ("interpolate", "upsample") and not attributes.get("antialias"):
        yield culprit.with_function("resize one axis at a time, by gathering", "interpolate_by_tables")
        if "scale_factor" in attributes:
            summary = "resize one axis at a time, by gathering at steps of the factor"
            yield culprit.with_function(summary, "interpolate_by_tables", by_factor=True)
