"""A STAND-IN for the CUDA driver: host memory behind C functions with the driver's signatures."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from types import SimpleNamespace

blocks = {}


def _allocate(pointer, size):
    block = ctypes.create_string_buffer(size)
    pointer[0] = ctypes.addressof(block)
    blocks[pointer[0]] = block


def _function(action, *types):
    def call(*arguments):
        action(*arguments)
        return 0

    return CFUNCTYPE(c_int, *types)(call)


def _nothing(*arguments):
    pass


DRIVER = SimpleNamespace(
    cuInit=_function(_nothing, c_uint),
    cuDeviceGet=_function(_nothing, POINTER(c_int), c_int),
    cuDeviceGetAttribute=_function(lambda major, *_: major.__setitem__(0, 7), POINTER(c_int), c_int, c_int),
    cuDevicePrimaryCtxRetain=_function(_nothing, POINTER(c_void_p), c_int),
    cuDeviceGetName=_nothing,
    cuDriverGetVersion=_nothing,
    cuDeviceTotalMem_v2=_nothing,
    cuCtxSetCurrent=_function(_nothing, c_void_p),
    cuCtxSynchronize=_function(_nothing),
    cuStreamSynchronize=_function(_nothing, c_void_p),
    cuStreamIsCapturing=_function(lambda stream, status: status.__setitem__(0, stream == 99), c_void_p, POINTER(c_int)),
    cuMemAlloc_v2=_function(_allocate, POINTER(c_uint64), c_size_t),
    cuMemFree_v2=_function(blocks.pop, c_uint64),
    cuMemsetD8_v2=_function(ctypes.memset, c_uint64, c_ubyte, c_size_t),
    cuMemcpy=_function(ctypes.memmove, c_uint64, c_uint64, c_size_t),
    cuMemcpyHtoD_v2=_function(ctypes.memmove, c_uint64, c_void_p, c_size_t),
    cuMemcpyDtoH_v2=_function(ctypes.memmove, c_void_p, c_uint64, c_size_t),
)
_load = ctypes.CDLL
ctypes.CDLL = lambda name, *more, **named: DRIVER if name == "libcuda.so.1" else _load(name, *more, **named)
