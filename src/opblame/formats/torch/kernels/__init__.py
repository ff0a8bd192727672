"""PyTorch's functions in terms of the calculator, so that a release's own float64 path need not be trusted.

A kernel has the function's own signature after a `TorchCall`. A use that it does not bind or declines goes to the twin.
"""

from opblame.formats.torch.kernels import elementwise, layers, movement, reduction, transformer, windows
from opblame.formats.torch.kernels.table import TorchCall, kernel_for

__all__ = ["TorchCall", "elementwise", "kernel_for", "layers", "movement", "reduction", "transformer", "windows"]
