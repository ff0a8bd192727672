"""From an ONNX file to a serialized engine, through the Python bindings of any release."""

from __future__ import absolute_import, division

import ctypes
import importlib
import os
import re
import sys

from ....worker.adapter import BadUsage, Refused, executed
from ....worker.hints import Any  # noqa: F401
from .profiles import feed_for, profile_range

_MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_bindings", "tensorrt_rtx_bindings")
CONFIG_NUMBERS = ("builder_optimization_level", "avg_timing_iterations", "max_aux_streams", "max_num_tactics")
# Before 8.4 the default is no workspace at all, with which many layers have no kernel.
_OLD_WORKSPACE_MIB = 256
# On a machine with no GPU this follows errors that have nothing to do with the driver.
_DRIVER_NOISE = re.compile(r".*catchCudaError.*\n?")


def lines(settings):
    # type: (dict[str, Any]) -> Any
    """What sets these on a builder's config: for the adapter, for reproducers, and as the lines of a fix."""
    for key, value in settings.items():
        if key == "disabled_tactic_sources":
            for name in value:
                yield "config.set_tactic_sources(config.get_tactic_sources() & ~(1 << int(trt.TacticSource.%s)))" % name
        elif key == "DLA_core" and value < 0:
            yield "config.default_device_type = trt.DeviceType.GPU"
        elif key == "DLA_core":
            yield "config.default_device_type, config.DLA_core = trt.DeviceType.DLA, %d" % value
        elif isinstance(value, bool):
            yield "config.%s_flag(trt.BuilderFlag.%s)" % ("set" if value else "clear", key.upper())
        else:
            yield "config.%s = %r" % (key, value)


def import_bindings():
    # type: () -> Any
    """None if none are installed. Broken ones raise."""
    for name in _MODULES:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            if not re.match(r"No module named '?%s'?$" % name, str(error)):
                raise
    return None


class Library(object):
    """The bindings, with the one logger that a process may have."""

    def __init__(self, trt):
        # type: (Any) -> None
        self.trt, self.is_rtx, self.version = trt, "rtx" in trt.__name__, trt.__version__
        self.errors = errors = []  # type: list[str]

        def log(logger, severity, message):
            # type: (Any, Any, str) -> None
            if int(severity) <= int(trt.Logger.ERROR):
                errors.append(message)
            if int(severity) <= int(trt.Logger.WARNING):
                sys.stderr.write("[TRT] %s\n" % message)

        # A logger can be written in Python from TensorRT 8 on.
        subclasses = self.is_rtx or int(self.version.split(".")[0]) >= 8
        self.logger = type("Log", (trt.ILogger,), {"log": log})() if subclasses else trt.Logger(trt.Logger.WARNING)
        trt.init_libnvinfer_plugins(self.logger, "")

    def refusal(self, otherwise):
        # type: (str) -> Refused
        """With the first error logged: later ones follow from it."""
        return Refused(self.errors[0].strip() if self.errors else otherwise)

    def prepare(self, settings):
        # type: (dict[str, Any]) -> None
        del self.errors[:]
        for path in settings.get("plugins", ()):
            try:
                ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            except OSError as error:
                raise BadUsage("The plugin library cannot be loaded on the target: %s" % error)

    def parse(self, path, settings):
        # type: (str, dict[str, Any]) -> tuple[Any, Any, Any]
        """The builder, the network, and the parser, which owns the weights."""
        self.prepare(settings)
        builder = self.trt.Builder(self.logger)
        wanted = ["EXPLICIT_BATCH", "STRONGLY_TYPED"] if settings.get("strongly_typed") else ["EXPLICIT_BATCH"]
        known = self.trt.NetworkDefinitionCreationFlag.__members__
        network = builder.create_network(sum(1 << int(known[name]) for name in wanted if name in known))
        parser = self.trt.OnnxParser(network, self.logger)
        parsed = parser.parse_from_file(path) if hasattr(parser, "parse_from_file") else parser.parse(read_file(path))
        if not parsed and parser.num_errors:
            raise Refused(_DRIVER_NOISE.sub("", str(parser.get_error(0))).strip())
        if not parsed:
            raise self.refusal("The parser refused the model.")
        return builder, network, parser

    def build(self, path, feeds, settings):
        # type: (str, dict[str, Any], dict[str, Any]) -> bytes
        builder, network, _parser = self.parse(path, settings)
        config = builder.create_builder_config()
        self._configure(config, settings)
        self._add_profile(builder, network, config, feeds, settings)
        if settings.get("int8") and "calibration_cache" in settings:
            config.int8_calibrator = _calibrator = self._calibrator(read_file(settings["calibration_cache"]))
        timings = self._timings(config, settings.get("timing_cache"))
        if hasattr(builder, "build_serialized_network"):
            plan = builder.build_serialized_network(network, config)
        else:
            engine = builder.build_engine(network, config)
            plan = None if engine is None else engine.serialize()
        if plan is None:
            raise self.refusal("The builder gave no engine.")
        if timings is not None:
            write_file(settings["timing_cache"], config.get_timing_cache().serialize())
        return bytes(bytearray(plan))

    def _configure(self, config, settings):
        # type: (Any, dict[str, Any]) -> None
        trt = self.trt
        known = [name.lower() for name in trt.BuilderFlag.__members__]
        known += [name for name in CONFIG_NUMBERS + ("DLA_core",) if hasattr(config, name)]
        taken = {key: value for key, value in settings.items() if key in known}
        taken["disabled_tactic_sources"] = set(settings.get("disabled_tactic_sources", ())) & set(self.tactic_sources())
        executed(lines(taken), config=config, trt=trt)
        if not hasattr(config, "set_memory_pool_limit"):
            config.max_workspace_size = settings.get("workspace", _OLD_WORKSPACE_MIB) << 20
        elif "workspace" in settings:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings["workspace"] << 20)

    def tactic_sources(self):
        # type: () -> list[str]
        return list(self.trt.TacticSource.__members__) if hasattr(self.trt, "TacticSource") else []

    def _add_profile(self, builder, network, config, feeds, settings):
        # type: (Any, Any, Any, dict[str, Any], dict[str, Any]) -> None
        profile, needed = builder.create_optimization_profile(), False
        for tensor in map(network.get_input, range(network.num_inputs)):
            fed, declared = feed_for(tensor.name, feeds), tuple(tensor.shape)
            if fed is None:  # The parser has been seen to leave a loop body's input among the network's.
                continue
            if tensor.is_shape_tensor:
                profile.set_shape_input(tensor.name, *[[int(value) for value in fed.flat]] * 3)
            elif -1 in declared:
                profile.set_shape(tensor.name, *profile_range(tensor.name, declared, fed.shape, settings))
            needed = needed or tensor.is_shape_tensor or -1 in declared
        if needed:
            config.add_optimization_profile(profile)

    def _timings(self, config, path):
        # type: (Any, str | None) -> Any
        """TensorRT 7 has no timing cache, and TensorRT-RTX times nothing."""
        if path is None or self.is_rtx or not hasattr(config, "create_timing_cache"):
            return None
        cache = config.create_timing_cache(read_file(path) if os.path.exists(path) else b"")
        return cache if cache is not None and config.set_timing_cache(cache, False) else None

    def _calibrator(self, table):
        # type: (bytes) -> Any
        """It has no data and offers the table, which TensorRT takes only from the kind of calibrator that wrote it."""
        kinds = ("EntropyCalibration2", "EntropyCalibration", "MinMaxCalibration")
        kind = next((kind for kind in kinds if kind.encode("ascii") in table[:64]), kinds[0])
        methods = {
            "get_batch_size": lambda self: 1,
            "get_batch": lambda self, *names: None,
            "read_calibration_cache": lambda self: table,
            "write_calibration_cache": lambda self, cache: None,
        }
        return type("Table", (getattr(self.trt, "IInt8" + kind.replace("Calibration", "Calibrator")),), methods)()


def read_file(path):
    # type: (str) -> bytes
    with open(path, "rb") as file:
        return file.read()


def write_file(path, data):
    # type: (str, Any) -> None
    """Whole or not at all."""
    with open(path + ".part", "wb") as file:
        file.write(data)
    os.rename(path + ".part", path)
