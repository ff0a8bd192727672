"""What this machine is, and the few things asked of its C library."""

from __future__ import absolute_import, division

import io
import os
import platform
import re
import sys

try:
    import ctypes
except ImportError:  # Minimal builds of Python leave it out.
    ctypes = None  # type: ignore[assignment]

from .hints import Any  # noqa: F401

_F_SETPIPE_SZ = 1031
# The instruction sets by which runtimes choose their kernels.
_FEATURES = (
    "sse4_2 avx avx2 fma f16c avx_vnni avx512f avx512_vnni avx512_bf16 avx512_fp16 amx_int8 amx_bf16 "
    "neon asimd asimdhp asimddp i8mm bf16 sve sve2 sme"
)
_ARM_CORES = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd42": "Cortex-A78AE",
}


def call_libc(function, *arguments):
    # type: (str, *Any) -> None
    try:
        getattr(ctypes.CDLL(None), function)(*arguments)
    except (AttributeError, OSError, TypeError):
        pass


def return_free_memory():
    # type: () -> None
    """glibc keeps freed blocks of up to 32 MiB, which a board has no room for."""
    call_libc("malloc_trim", 0)


def widen_pipes(streams):
    # type: (list[Any]) -> None
    """Large tensors cross a pipe of 1 MiB with far fewer context switches than one of 64 KiB."""
    import fcntl  # which a host need not have

    for stream in streams if sys.platform.startswith("linux") else []:
        try:
            fcntl.fcntl(stream.fileno(), _F_SETPIPE_SZ, 1 << 20)
        except EnvironmentError:
            pass


def _read(root, *paths):
    # type: (str, *str) -> str
    text = ""
    for path in paths:
        try:
            with io.open(os.path.join(root, path), encoding="ascii", errors="ignore") as file:
                text += str(file.read()) + "\n"
        except EnvironmentError:
            pass
    return text


def _find(pattern, text):
    # type: (str, str) -> str
    match = re.search(pattern, text, re.MULTILINE)
    return ".".join(match.groups()).strip() if match else ""


def fingerprint(with_gpu, root="/"):
    # type: (bool, str) -> dict[str, str]
    """Only what could be found out. The GPU is asked only where it is the device, since asking starts its driver."""
    cpuinfo = _read(root, "proc/cpuinfo")
    flags = _find(r"^(?:flags|Features)\s*:(.*)", cpuinfo).split()
    cores = sorted({_ARM_CORES.get(part, part) for part in re.findall(r"CPU part\s*: (\w+)", cpuinfo)})
    facts = {
        "cpu": " + ".join(cores) or _find(r"^model name\s*:(.*)", cpuinfo) or platform.machine(),
        "cpu_features": " ".join(feature for feature in _FEATURES.split() if feature in flags),
        "architecture": platform.machine(),
        "board": _read(root, "proc/device-tree/model").strip("\0\n"),
        "os": _find(r'^PRETTY_NAME="?([^"\n]*)', _read(root, "etc/os-release")) or platform.system(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "numpy": getattr(sys.modules.get("numpy"), "__version__", ""),
        "l4t": _find(r"# R(\d+) .*?REVISION: ([\d.]+)", _read(root, "etc/nv_tegra_release")),
    }
    if with_gpu or facts["l4t"]:
        facts.update(_installed_cuda(root))
    if with_gpu:
        facts.update(_loaded_cuda(root))
        facts.update(gpu())
    return {key: value for key, value in facts.items() if value}


def _installed_cuda(root):
    # type: (str) -> dict[str, str]
    toolkit = _read(root, "usr/local/cuda/version.txt", "usr/local/cuda/version.json")
    header = _read(root, "usr/include/cudnn_version.h", "usr/include/cudnn.h")
    parts = [_find(r"#define CUDNN_%s +(\d+)" % part, header) for part in ("MAJOR", "MINOR", "PATCHLEVEL")]
    return {
        "cuda": _find(r'(?:CUDA Version |"version"\s*:\s*")(\d+\.\d+)', toolkit),
        "cudnn": ".".join(parts) if all(parts) else "",
    }


def _loaded_cuda(root):
    # type: (str) -> dict[str, str]
    """The libraries that the runtime has loaded, which need not be the ones installed on the system."""
    maps, facts = _read(root, "proc/self/maps"), {}
    cudart, cudnn = [_find(r"(/.*/lib%s(?:-\w+)?\.so[.\d]*)$" % name, maps) for name in ("cudart", "cudnn")]
    try:
        if cudart:
            number = ctypes.c_int()
            if ctypes.CDLL(cudart).cudaRuntimeGetVersion(ctypes.byref(number)) == 0:
                facts["cuda"] = "%d.%d" % (number.value // 1000, number.value % 1000 // 10)
        if cudnn:
            version = ctypes.CDLL(cudnn).cudnnGetVersion()
            major = 10000 if version >= 90000 else 1000
            facts["cudnn"] = "%d.%d.%d" % (version // major, version % major // 100, version % 100)
    except (AttributeError, OSError):
        pass
    return facts


def gpu(ordinal=0):
    # type: (int) -> dict[str, str]
    """An NVIDIA GPU's name, compute capability and driver, or nothing."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except (AttributeError, OSError):
        return {}
    device, major, minor, version = [ctypes.c_int() for _ in range(4)]
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), ordinal):
        return {}
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, device)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return {
        "gpu": str(name.value.decode("ascii", "ignore")),
        "compute_capability": "%d.%d" % (major.value, minor.value),
        "cuda_driver": "%d.%d" % (version.value // 1000, version.value % 1000 // 10),
    }
