"""The settings: builder flags in lower case, fields of the builder's config, and a few that have no single name."""

from __future__ import absolute_import, division

import operator
import os
import re

from ....worker.adapter import BadUsage, as_bool, as_int, as_names, unknown
from ....worker.hints import Any  # noqa: F401
from .building import CONFIG_NUMBERS
from .drivers import ByTrtexec
from .profiles import PROFILE_KEYS
from .trtexec import TRTEXEC_OPTIONS

_NUMBERS = CONFIG_NUMBERS + ("workspace", "DLA_core")


def known_keys(driver):
    # type: (Any) -> list[str]
    if isinstance(driver, ByTrtexec):
        return [key for key, options in TRTEXEC_OPTIONS.items() if driver.spelling(*options)] + list(PROFILE_KEYS)
    trt = driver.library.trt
    keys = [name.lower() for name in trt.BuilderFlag.__members__] + list(PROFILE_KEYS)
    keys += [name for name in CONFIG_NUMBERS if hasattr(trt.IBuilderConfig, name)]
    present = {
        "strongly_typed": hasattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"),
        "disabled_tactic_sources": hasattr(trt, "TacticSource"),
        "calibration_cache": "int8" in keys,
    }
    keys += sorted(key for key in present if present[key])
    return keys + ["workspace", "DLA_core", "plugins", "timing_cache"]


def checked(driver, settings):
    # type: (Any, dict[str, Any]) -> dict[str, Any]
    by_lower = {key.lower(): key for key in known_keys(driver)}
    typed = {}
    for given, value in settings.items():
        key = by_lower.get(given.lower())
        if key is None and given.lower() in ("fp16", "bf16", "int8"):
            raise BadUsage(
                "TensorRT %s has no %s switch: it computes in the model's own types. Convert the model, and give the "
                "one that it was made from as --original." % (driver.version, given)
            )
        if key is None:
            raise unknown("TensorRT %s has no setting" % driver.version, given, by_lower.values())
        typed[key] = _typed(key, value)
    if not isinstance(driver, ByTrtexec):
        _check_with_bindings(driver.library, typed)
    return typed


def _typed(key, value):
    # type: (str, Any) -> Any
    if key in PROFILE_KEYS:
        return _shapes(key, value)
    if key in _NUMBERS:
        if as_int(key, value) < (-1 if key in ("DLA_core", "max_aux_streams", "max_num_tactics") else 0):
            raise BadUsage("The setting %s cannot be %s. Give a number from 0 up." % (key, value))
        return as_int(key, value)
    if key == "disabled_tactic_sources":
        return [name.upper() for name in as_names(key, value)]
    if key == "plugins":
        return [_path(key, each, os.path.isfile) for each in as_names(key, value)]
    if key == "calibration_cache":
        return _path(key, value, os.path.isfile)
    if key == "timing_cache":
        return _path(key, value, lambda path: os.access(os.path.dirname(path), os.W_OK) and not os.path.isdir(path))
    return as_bool(key, value)


def _path(key, value, is_usable):
    # type: (str, Any, Any) -> str
    path = os.path.abspath(os.path.expanduser(str(value)))
    if not is_usable(path):
        raise BadUsage("The setting %s names %s, which cannot be used. Give a file's path on the target." % (key, path))
    return path


def _shapes(key, value):
    # type: (str, Any) -> dict[str, list[int]]
    """As trtexec spells them, or as JSON."""
    if isinstance(value, dict) and all(isinstance(shape, list) for shape in value.values()):
        value = ",".join("%s:%s" % (name, "x".join(map(str, shape))) for name, shape in value.items())
    found = [re.match(r"'?(.+?)'?:(\d+(?:x\d+)*)$", part.strip()) for part in str(value).split(",")]
    if not all(found):
        raise BadUsage("The setting %s takes shapes such as images:1x3x224x224,mask:1x224, not '%s'." % (key, value))
    return {each.group(1): [int(size) for size in each.group(2).split("x")] for each in found if each}


def _check_with_bindings(library, typed):
    # type: (Any, dict[str, Any]) -> None
    for name in set(typed.get("disabled_tactic_sources", ())).difference(library.tactic_sources()):
        raise unknown("TensorRT %s has no tactic source" % library.version, name, library.tactic_sources())
    if typed.get("DLA_core", -1) >= 0:
        cores = library.trt.Builder(library.logger).num_DLA_cores
        if typed["DLA_core"] >= cores:
            raise BadUsage("DLA_core is %d, and the target has %d DLA cores. Unset it." % (typed["DLA_core"], cores))


def in_effect(settings, quantized):
    # type: (dict[str, Any], bool) -> dict[str, Any]
    """For one model, which may be a cut. The builder refuses int8 without scales, and DLA without a narrow type."""
    settings = dict(settings)
    if quantized or not settings.get("int8"):
        settings.pop("calibration_cache", None)
    if settings.get("int8") and not quantized and "calibration_cache" not in settings:
        settings["int8"] = False
    if settings.get("DLA_core", -1) >= 0 and not settings.get("int8"):
        settings["fp16"] = True
    return settings


def misfit(given, effective, feeds):
    # type: (dict[str, Any], dict[str, Any], dict[str, Any]) -> str
    """Why the settings would not be what is tested, if this is the user's whole model. A cut may well not fit them."""
    if given.get("int8") and not effective["int8"]:
        return "int8 needs scales. Add --set calibration_cache=PATH, or give a model with QuantizeLinear nodes."
    for key, beyond in zip(PROFILE_KEYS, (operator.lt, None, operator.gt)):
        for name, shape in given.get(key, {}).items():
            if name not in feeds:
                return "%s names %s, and the model's inputs are %s." % (key, name, ", ".join(sorted(feeds)))
            fed = [int(size) for size in feeds[name].shape]
            if len(fed) != len(shape) or (beyond and any(map(beyond, fed, shape))):
                return "The input %s is %s, and %s has %s. Give --inputs within the profile." % (name, fed, key, shape)
    return ""
