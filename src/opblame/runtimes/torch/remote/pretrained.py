"""A Hugging Face folder as a model that takes and gives plain tensors, under the names that exporters use."""

from __future__ import absolute_import, division

import importlib
import inspect
import os
import re

import torch

from ....worker.adapter import BadUsage
from ....worker.hints import Any  # noqa: F401


def load(folder):
    # type: (str) -> tuple[Any, list[Any]]
    """The model in float32, and its inputs as [name, type, shape] where they are known. No code is taken from a hub."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")
    library = importlib.import_module("transformers")
    config = library.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    kind = getattr(library, (config.architectures or ["AutoModel"])[0], None)
    if kind is None:
        raise BadUsage(
            "transformers %s has no %s. Write a function that makes the model, and name it as file.py:function."
            % (library.__version__, config.architectures[0])
        )
    keyword = "dtype" if tuple(map(int, library.__version__.split(".")[:2])) >= (4, 56) else "torch_dtype"
    model = kind.from_pretrained(folder, **{keyword: torch.float32}).eval()
    flat = _Flat(model, library)
    model.forward = flat.forward  # in place, so that the modules keep their paths
    return model, flat.declared()


def _slot_of(name):
    # type: (str) -> tuple[bool, int, int] | None
    """For a part of the cache: whether it is the encoder's, its layer, and 0 for keys or 1 for values."""
    words = re.findall(r"[a-z]+|\d+", re.sub("key_values", "", name.lower()))
    layers = [int(word) for word in words if word.isdigit()]
    parts = [part for part, names in enumerate(("key keys k", "value values v")) if set(words) & set(names.split())]
    if len(layers) != 1 or len(parts) != 1 or not set(words) & {"past", "cache", "kv"}:
        return None
    return "encoder" in words or "cross" in words, layers[0], parts[0]


class _Flat(object):
    def __init__(self, model, library):
        # type: (Any, Any) -> None
        self._model, self._library, self._forward = model, library, model.forward
        self._parameters = list(inspect.signature(model.forward).parameters)

    def declared(self):
        # type: () -> list[Any]
        config = self._model.config
        if self._model.main_input_name != "input_ids" or config.is_encoder_decoder:
            return []
        inputs = [["input_ids", "int64", ["batch", "sequence_length"]]]  # type: list[Any]
        if not self._model.can_generate():
            return inputs + [["attention_mask", "int64", ["batch", "sequence_length"]]]
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        return (inputs + [["attention_mask", "int64", ["batch", "total_sequence_length"]]]) + [
            ["past_key_values.%d.%s" % (layer, part), "float32", ["batch", heads, "past_sequence_length", width]]
            for layer in range(config.num_hidden_layers)
            for part in ("key", "value")
        ]

    def forward(self, **feeds):
        # type: (**Any) -> dict[str, Any]
        slots = {slot: name for slot, name in ((_slot_of(name), name) for name in feeds) if slot is not None}
        given = self._keywords({name: x for name, x in feeds.items() if name not in slots.values()})
        if "use_cache" in self._parameters:
            given["use_cache"] = bool(slots)
        if not slots:
            return self._tensors(self._forward(**given))
        caches = [self._cache({slot: feeds[name] for slot, name in slots.items() if slot[0] == at}) for at in (0, 1)]
        cache = caches[0]
        if self._model.config.is_encoder_decoder:
            cache = self._library.EncoderDecoderCache(*caches)
            if "encoder_outputs" not in given:  # the cache has all that is read of it
                keys = feeds[slots[True, 0, 0]]
                given["encoder_outputs"] = (keys.new_zeros(len(keys), keys.shape[2], self._model.config.d_model),)
        results = self._tensors(self._forward(past_key_values=cache, **given))
        for (is_encoders, layer, part), name in slots.items():
            held = caches[is_encoders].layers[layer]
            tensor = (held.keys, held.values)[part]
            if is_encoders and "use_cache_branch" in feeds and feeds[name].numel():
                tensor = tensor[:0, :, :1]  # Optimum's merged decoder does not hand that cache out a second time
            results[re.sub("past(_key_values)?|$", "present", name, count=1)] = tensor
        return results

    def _keywords(self, feeds):
        # type: (dict[str, Any]) -> dict[str, Any]
        """An exported decoder calls its own tokens input_ids, and says in an input whether its cache is filled."""
        given = {name: x for name, x in feeds.items() if name != "use_cache_branch"}
        if self._model.config.is_encoder_decoder and not {"decoder_input_ids", "input_features"} & set(given):
            spelled = {"input_ids": "decoder_input_ids", "attention_mask": "decoder_attention_mask"}
            spelled.update(encoder_attention_mask="attention_mask", encoder_hidden_states="encoder_outputs")
            given = {spelled.get(name, name): x for name, x in given.items()}
            given.update((name, (given[name],)) for name in ["encoder_outputs"] if name in given)
        if list(given) == ["arr_0"] or (len(given) == 1 and not set(given) & set(self._parameters)):
            return {self._model.main_input_name: given.popitem()[1]}
        unknown = sorted(set(given).difference(self._parameters, ["cache_position"]))
        if unknown:  # its forward would take them, and pass over them
            raise TypeError("it has no input %s, only %s" % (unknown[0], ", ".join(self._parameters)))
        return given

    def _cache(self, parts):
        # type: (dict[Any, Any]) -> Any
        cache, by_place = self._library.DynamicCache(), {slot[1:]: tensor for slot, tensor in parts.items()}
        for layer in sorted({layer for layer, _ in by_place}):
            if by_place[layer, 0].numel():
                cache.update(by_place[layer, 0], by_place[layer, 1], layer)
        return cache

    def _tensors(self, result):
        # type: (Any) -> dict[str, Any]
        kept = ((key, x) for key, x in result.items() if not key.startswith("encoder_"))
        return {key: x for key, x in kept if torch.is_tensor(x)}
