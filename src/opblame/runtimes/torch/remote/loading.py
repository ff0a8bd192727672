"""How PyTorch takes its settings: for the adapter, for reproducers, and as the lines of a fix."""

from ....worker.hints import Any  # noqa: F401

# Functions that act as settings, and those that read them back.
GETTERS = {
    "set_num_threads": "get_num_threads",
    "set_float32_matmul_precision": "get_float32_matmul_precision",
    "use_deterministic_algorithms": "are_deterministic_algorithms_enabled",
    "_C._set_nnpack_enabled": "_C._get_nnpack_enabled",
    "_C._set_graph_executor_optimize": "_C._get_graph_executor_optimize",
    "backends.mha.set_fastpath_enabled": "backends.mha.get_fastpath_enabled",
    "backends.cuda.enable_flash_sdp": "backends.cuda.flash_sdp_enabled",
    "backends.cuda.enable_mem_efficient_sdp": "backends.cuda.mem_efficient_sdp_enabled",
    "backends.cuda.enable_cudnn_sdp": "backends.cuda.cudnn_sdp_enabled",
}


def lines(settings):
    # type: (dict[str, Any]) -> Any
    for key, value in settings.items():
        if key != "compile":
            yield ("torch.%s(%r)" if key in GETTERS else "torch.%s = %r") % (key, value)
        elif value:
            yield "model = torch.compile(model, backend=%r)  # in place of any other torch.compile" % value
        else:
            yield "torch.compiler.set_stance('force_eager')  # or leave torch.compile out"
