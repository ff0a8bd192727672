"""A network with a CUDA kernel that is MADE TO FAIL from 543 channels up, silently. It needs a GPU and nvcc.

python examples/cuda_space_to_batch/model.py image.npy
opblame diagnose examples/cuda_space_to_batch/model.py:build --inputs image.npy --target torch:cuda
"""

import ctypes
import functools
import hashlib
import subprocess
import sys
import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

SOURCE = Path(__file__).absolute().with_name("space_to_batch.cu")


@functools.cache
def library():
    major, minor = torch.cuda.get_device_capability()
    built = Path(tempfile.gettempdir()) / f"space_to_batch-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}.so"
    if not built.exists():
        subprocess.run(
            ["nvcc", f"-arch=sm_{major}{minor}", "-shared", "-Xcompiler=-fPIC", "-o", built, SOURCE], check=True
        )
    return ctypes.CDLL(str(built))


class SpaceToBatch(nn.Module):
    """Each of the four phases of a 2x2 grid becomes an image of its own."""

    def forward(self, x):
        batch, channels, height, width = x.shape
        if not x.is_cuda or x.dtype != torch.float32:
            phases = x.reshape(batch, channels, height // 2, 2, width // 2, 2).permute(3, 5, 0, 1, 2, 4)
            return phases.reshape(4 * batch, channels, height // 2, width // 2)
        x, out = x.contiguous(), x.new_empty(4 * batch, channels, height // 2, width // 2)
        pointers = [ctypes.c_void_p(each) for each in (x.data_ptr(), out.data_ptr())]
        library().launch(*pointers, *x.shape, 2, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
        return out


class BatchToSpace(nn.Module):
    def forward(self, x):
        _, channels, height, width = x.shape
        phases = x.reshape(2, 2, -1, channels, height, width).permute(2, 3, 4, 0, 5, 1)
        return phases.reshape(-1, channels, 2 * height, 2 * width)


def build():
    """A dilated convolution, spelled as TensorFlow 1 spelled it."""
    torch.manual_seed(0)
    layers = OrderedDict(
        widen=nn.Conv2d(3, 640, 3, padding=1),
        relu=nn.ReLU(),
        space_to_batch=SpaceToBatch(),
        conv=nn.Conv2d(640, 8, 3, padding=1),
        batch_to_space=BatchToSpace(),
        scores=nn.Softmax(1),
    )
    return nn.Sequential(layers).eval()


if __name__ == "__main__":
    np.save(sys.argv[1], np.random.default_rng(0).random((1, 3, 32, 32), np.float32))
