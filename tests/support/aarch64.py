"""An aarch64 Python under qemu, built on first use. It needs micromamba and Debian's qemu-user-static."""

import shlex
import shutil
import subprocess

import uv
from filelock import FileLock
from support.environments import HOME

TORCH_1_8 = ("torch==1.8.0", "numpy==1.21.6")


def emulated_python(*pins, cpu="cortex-a57"):
    """A script that acts as a Python 3.9. A Cortex-A57 is the Jetson TX2's processor, and an A76 has float16."""
    home = HOME / "-".join([cpu, "3.9", *pins]).replace("==", "")
    wrapper = home / "python"
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / f".{home.name}.lock"):
        if not wrapper.exists():
            _build(home, wrapper, pins, cpu)
    return wrapper


def _build(home, wrapper, pins, cpu):
    for program in ("qemu-aarch64-static", "micromamba"):
        if shutil.which(program) is None:
            raise FileNotFoundError(f"This test needs {program}. Install it, or name a Python in AARCH64_PYTHON.")
    shutil.rmtree(home, ignore_errors=True)
    env = home / "env"
    create = ["micromamba", "create", "-q", "-y", "-p", env, "-c", "conda-forge", "--platform", "linux-aarch64"]
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--target", env / "lib/python3.9/site-packages"]
    foreign = ["--python-version", "3.9", "--python-platform", "aarch64-manylinux_2_28", "--only-binary", ":all:"]
    for step in ([*create, "python=3.9", "sysroot_linux-aarch64"], [*install, *foreign, *pins]):
        subprocess.run(step, check=True, stdin=subprocess.DEVNULL)
    sysroot = env / "aarch64-conda-linux-gnu" / "sysroot"
    words = ["qemu-aarch64-static", "-cpu", cpu, "-L", sysroot, "-E", f"LD_LIBRARY_PATH={env}/lib"]
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*words, env / "bin/python3.9"]))} "$@"\n')
    wrapper.chmod(0o755)
