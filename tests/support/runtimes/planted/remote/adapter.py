"""A stand-in for a runtime, which misbehaves on request. It is sent with the worker, so it runs on Python 2.7 too.

Every output is the feed of the same name. `options["fault"]` names what goes wrong.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time

import numpy as np

from ....worker.adapter import Adapter, Built, Session, refusals, unknown


class Runtime(Adapter):
    version = "1.2.3"
    settings_are_global = True

    def __init__(self, device):
        self.device = device
        self.damaged = False
        if device == "sigill":
            os.kill(os.getpid(), signal.SIGILL)

    def check(self, settings):
        for key in settings:
            if key != "mode":
                raise unknown("The stand-in has no setting", key, ["mode"])
        return settings

    def load(self, model, settings, options):
        fault = options.get("fault")
        if fault == "segfault" or self.damaged:
            os.write(2, b"last words\n")
            ctypes.string_at(0)
        self.damaged = fault == "damage"
        if fault == "exit":
            os._exit(7)
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            helper = subprocess.Popen(["sleep", "600"])
            with open(options["pids"] + ".part", "w") as file:
                file.write(" ".join(map(str, [os.getppid(), os.getpid(), helper.pid])))
            os.rename(options["pids"] + ".part", options["pids"])
            time.sleep(600)
        if fault == "refuse":
            with refusals():
                raise RuntimeError(options.get("message", "no such op"))
        if fault == "build":
            raise Built("no device", {"layers": 3})
        if fault == "bug":
            raise KeyError("our own mistake")
        if fault == "noise":
            sys.stdout.write("from Python\n")
            ctypes.CDLL(None).printf(b"from C \xff\x1b[31m\n")
            os.write(2, b"x" * options.get("bytes", 0) + b"read %d bytes\n" % len(os.read(0, 10)))
        return Echo(model, fault, options.get("drift", ()))

    def do_inspect(self, folder, settings, name=None, echo=None):
        files = {}
        for entry in os.listdir(folder):
            with open(os.path.join(folder, entry), "rb") as file:
                files[entry] = bytearray(file.read())
        return {
            "files": files,
            "blobs": len(os.listdir(os.path.join(folder, "..", "blobs"))),
            "folder": os.path.dirname(folder),
            "pid": os.getpid(),
            "supervisor": os.getppid(),
            "env": os.environ.get(name or ""),
            "settings": settings,
            "echo": echo,
        }

    def do_abort(self, folder, settings):
        os.abort()


class Echo(Session):
    def __init__(self, model, fault, drift):
        self.outputs, self.fault, self.drift = model.outputs, fault, list(drift)
        self.buffer = None

    def run(self, feeds):
        outputs = [feeds[name] for name in self.outputs]
        if self.fault == "slow":
            time.sleep(0.1)
        if self.fault == "die while answering":
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            return [np.zeros(1 << 27, np.uint8)]
        if self.drift:
            # One buffer for all runs, as real runtimes have.
            self.buffer = outputs[0].copy() if self.buffer is None else self.buffer
            self.buffer[...] = outputs[0] + self.drift.pop(0)
            outputs[0] = self.buffer
        return outputs
