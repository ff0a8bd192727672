"""Device memory through the CUDA driver, which every GPU machine has, unlike pycuda."""

from __future__ import absolute_import, division

import ctypes

from ....worker.adapter import Refused, Unavailable
from ....worker.hints import Any  # noqa: F401

_CAPABILITY_MAJOR = 75


class Cuda(object):
    """The primary context of the first visible GPU, which is the one that TensorRT uses."""

    def __init__(self):
        # type: () -> None
        device, context, major = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_int()
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
            self._call("cuInit", 0)
            self._call("cuDeviceGet", ctypes.byref(device), 0)
            self._call("cuDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
            self._call("cuCtxSetCurrent", context)
        except OSError:
            raise Unavailable("there is no NVIDIA driver")
        except Refused as error:
            raise Unavailable("no GPU can be used (%s)" % error)
        self.has_tf32 = major.value >= 8
        self._blocks = []  # type: list[ctypes.c_uint64]

    def _call(self, function, *arguments):
        # type: (str, *Any) -> None
        status = getattr(self._driver, function)(*arguments)
        if status:
            name = ctypes.c_char_p()
            self._driver.cuGetErrorName(status, ctypes.byref(name))
            raise Refused("%s failed with %s (%d)" % (function, (name.value or b"an error").decode("ascii"), status))

    def allocate(self, size, marker=None):
        # type: (int, int | None) -> int
        """TensorRT wants an address even for an empty tensor."""
        block, length = ctypes.c_uint64(), ctypes.c_size_t(max(size, 1))
        self._call("cuMemAlloc_v2", ctypes.byref(block), length)
        self._blocks.append(block)
        if marker is not None:
            self._call("cuMemsetD8_v2", block, ctypes.c_ubyte(marker), length)
        return block.value

    def upload(self, array):
        # type: (Any) -> int
        address = self.allocate(array.nbytes)
        if array.nbytes:
            source = ctypes.c_void_p(array.ctypes.data)
            self._call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), source, ctypes.c_size_t(array.nbytes))
        return address

    def download(self, address, array):
        # type: (int, Any) -> Any
        if array.nbytes:
            destination = ctypes.c_void_p(array.ctypes.data)
            self._call("cuMemcpyDtoH_v2", destination, ctypes.c_uint64(address), ctypes.c_size_t(array.nbytes))
        return array

    def synchronize(self):
        # type: () -> None
        self._call("cuCtxSynchronize")

    def free_all(self):
        # type: () -> None
        while self._blocks:
            self._driver.cuMemFree_v2(self._blocks.pop())
