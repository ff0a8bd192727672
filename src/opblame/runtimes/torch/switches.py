"""PyTorch's switches. Eager mode has no optimiser, so its own only pick other kernels."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Kind, Switch
from opblame.runtimes.torch.stages import compiler_switches
from opblame.targets.target import Target

# Each is offered where the release has it and it stands otherwise.
_ON_CPU: dict[str, tuple[Kind, str, bool]] = {
    "backends.mkldnn.enabled": ("level", "oneDNN (mkldnn) off", False),
    "_C._set_nnpack_enabled": ("level", "NNPACK off", False),
}
_ON_GPU: dict[str, tuple[Kind, str, bool]] = {
    "backends.cudnn.benchmark": ("level", "cuDNN's benchmarking off", False),
    "backends.cudnn.deterministic": ("level", "only cuDNN's deterministic algorithms", True),
    "backends.cudnn.enabled": ("level", "cuDNN off", False),
    "backends.cudnn.allow_tf32": ("precision", "TF32 off in cuDNN", False),
    "backends.cuda.matmul.allow_tf32": ("precision", "TF32 off in matrix products", False),
    "backends.cuda.enable_cudnn_sdp": ("level", "cuDNN's attention off", False),
}
_ANYWHERE: dict[str, tuple[Kind, str, bool]] = {
    "backends.cuda.enable_flash_sdp": ("level", "flash attention off", False),
    "backends.mha.set_fastpath_enabled": ("level", "the transformer fast path off", False),
}


def switches(target: Target) -> Iterator[Switch]:
    yield from compiler_switches(target)
    present = target.call("settings")
    for key, (kind, name, value) in {**(_ON_CPU if target.device == "cpu" else _ON_GPU), **_ANYWHERE}.items():
        if present.get(key, value) != value:
            yield Switch(kind, name, {key: value})
    if target.device == "cpu" and present["set_num_threads"] > 1:
        yield Switch("threads", "one thread", env={"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"})
