"""The lines that apply a fix's settings in an application."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

Settings = Mapping[str, Any]

_ONNXRUNTIME_ENUMS = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}


def _onnxruntime(settings: Settings) -> Iterator[str]:
    yield "options = onnxruntime.SessionOptions()"
    for key, value in settings.items():
        if "." in key:
            yield f"options.add_session_config_entry({key!r}, {str(value)!r})"
        elif key in _ONNXRUNTIME_ENUMS:
            yield f"options.{key} = onnxruntime.{_ONNXRUNTIME_ENUMS[key]}.{value}"
        elif key != "disabled_optimizers":
            yield f"options.{key} = {value!r}"
    names = ", ".join(map(repr, settings.get("disabled_optimizers", ())))
    disabled = f", disabled_optimizers={{{names}}}" * bool(names)
    yield f"session = onnxruntime.InferenceSession(model, options, providers=providers{disabled})"


def _openvino(settings: Settings) -> Iterator[str]:
    config = {key: str(value) for key, value in settings.items()}
    yield f"compiled = core.compile_model(model, device, {config!r})"


def _tensorflow(settings: Settings) -> Iterator[str]:
    yield "config = tf.ConfigProto()  # under tf.compat.v1 in TensorFlow 2"
    yield "rewriter = config.graph_options.rewrite_options"
    for key, value in settings.items():
        owner = "config" if key.endswith("_parallelism_threads") else "rewriter"
        owner = "config.graph_options.optimizer_options" if key == "global_jit_level" else owner
        yield f"{owner}.{key} = " + (f"{owner}.{value}" if isinstance(value, str) else repr(value))
    yield "session = tf.Session(config=config)"


def _tflite(settings: Settings) -> Iterator[str]:
    enums = {"experimental_op_resolver_type": "OpResolverType"}
    spelled = (f"{key}={enums[key]}.{value}" if key in enums else f"{key}={value!r}" for key, value in settings.items())
    yield f"interpreter = Interpreter(model_path=model, {', '.join(spelled)})"


def _torch(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        is_function = key.rpartition(".")[2].lstrip("_").startswith(("set_", "enable_", "use_"))
        yield f"torch.{key}({value!r})" if is_function else f"torch.{key} = {value!r}"


def _tensorrt(settings: Settings) -> Iterator[str]:
    for key, value in settings.items():
        if key == "disabled_tactic_sources":
            for name in value:
                yield f"config.set_tactic_sources(config.get_tactic_sources() & ~(1 << int(trt.TacticSource.{name})))"
        elif key == "DLA_core":
            yield "config.default_device_type = trt.DeviceType.GPU"
        elif isinstance(value, bool):
            yield f"config.{'set' if value else 'clear'}_flag(trt.BuilderFlag.{key.upper()})"
        else:
            yield f"config.{key} = {value!r}"


_WRITERS: dict[str, Callable[[Settings], Iterator[str]]] = {
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "tensorflow": _tensorflow,
    "tensorrt": _tensorrt,
    "tflite": _tflite,
    "torch": _torch,
}


def code_for(runtime: str, settings: Settings, env: Mapping[str, str], patch: str | None = None) -> Iterator[str]:
    for key, value in env.items():
        yield f"os.environ[{key!r}] = {value!r}  # before the runtime is imported"
    if settings and runtime in _WRITERS:
        yield from _WRITERS[runtime](settings)
    if patch:
        yield f"model = runpy.run_path({patch!r})['apply'](model)"
