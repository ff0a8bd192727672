"""Fused functions do a whole block in one kernel. Its logic is the same in float64, so a twin must not call one."""

from __future__ import absolute_import, division

import contextlib
import re

import torch

from ....worker.hints import Any  # noqa: F401
from . import settings

_FUSED = re.compile(
    r"(aten::)?_(transform|nested_|masked_softmax|\w*(multi_head|flash|efficient|cudnn|fused)_attention)"
    r"|(aten::)?mkldnn_rnn|(mkldnn|onednn)::"
)


def is_fused(op):
    # type: (str) -> bool
    return _FUSED.match(op) is not None


@contextlib.contextmanager
def unfused():
    # type: () -> Any
    """Steers modules to their plain paths, and raises if a fused function ran all the same."""
    if not hasattr(torch, "_native_multi_head_attention"):  # they came with 1.12
        yield
        return
    overridden, plain = torch.overrides.has_torch_function, {"backends.cuda.enable_flash_sdp": False}
    if hasattr(getattr(torch.backends, "mha", None), "set_fastpath_enabled"):
        plain["backends.mha.set_fastpath_enabled"] = False
    else:  # This release has no switch, but it leaves the fast path for what it takes to be a subclass of Tensor.
        torch.overrides.has_torch_function = lambda tensors: True
    try:
        # The profiler also sees into TorchScript and extensions.
        with settings.applied(plain), torch.autograd.profiler.profile() as seen:
            yield
    finally:
        torch.overrides.has_torch_function = overridden
    for event in seen.function_events:
        if is_fused(event.name):
            raise TypeError("it calls the fused %s, which cannot vouch for itself" % event.name)
