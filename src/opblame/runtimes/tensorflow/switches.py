"""TensorFlow's switches: Grappler's passes, oneDNN and cuDNN."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target

# Those that prepare the ground for others come last: turning them off hides faults that are not theirs.
_PASSES = (
    "remapping",
    "arithmetic_optimization",
    "layout_optimizer",
    "loop_optimization",
    "shape_optimization",
    "implementation_selector",
    "common_subgraph_elimination",
    "constant_folding",
    "dependency_optimization",
    "function_optimization",
)
# These do harm only where the user has turned them on.
_OPTED_IN = ("pin_to_host_optimization", "scoped_allocator_optimization", "debug_stripper", "global_jit_level")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTEROP_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")


def switches(target: Target) -> Iterator[Switch]:
    known, settings = target.call("settings"), target.settings
    for name in (*(name for name in _OPTED_IN if name in settings), *_PASSES):
        if name in known:
            yield Switch("pass", f"{name} off", {name: "OFF"}, rewrites=name != "layout_optimizer")
    yield Switch("pass", "model pruning off", {"disable_model_pruning": True})
    yield Switch("pass", "memory_optimization off", {"memory_optimization": "NO_MEM_OPT"})
    for name in (name for name in settings if name.startswith("auto_mixed_precision")):
        yield Switch("precision", f"{name} off", {name: "OFF"})
    if target.fingerprint.get("onednn") == "on":
        yield Switch("level", "oneDNN off", env={"TF_ENABLE_ONEDNN_OPTS": "0", "TF_DISABLE_MKL": "1"})
    elif "onednn" in target.fingerprint and target.device == "cpu":
        yield Switch("level", "oneDNN on", env={"TF_ENABLE_ONEDNN_OPTS": "1"})
    if target.device != "cpu":
        yield Switch("precision", "TF32 off", env={"NVIDIA_TF32_OVERRIDE": "0"})
        yield Switch("level", "cuDNN's autotuning off", env={"TF_CUDNN_USE_AUTOTUNE": "0"})
        yield Switch("level", "deterministic kernels", env={"TF_DETERMINISTIC_OPS": "1"})
    if "disable_meta_optimizer" in known:
        yield Switch("level", "Grappler off", {"disable_meta_optimizer": True})
    # Before 1.14 only the session takes the number of threads. The variables still get it a process of its own.
    reads_variables = tuple(map(int, target.version.split(".")[:2])) >= (1, 14)
    threads = {} if reads_variables else {"inter_op_parallelism_threads": 1, "intra_op_parallelism_threads": 1}
    yield Switch("threads", "one thread", threads, _ONE_THREAD)
