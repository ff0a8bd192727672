"""A stand-in for OpenVINO's NPU: the real CPU plugin under that name, refusing dynamic shapes.

As HETERO's first device it takes no node.
"""

import sys

sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402


class OnNpu:
    def __init__(self, compiled):
        self.compiled = compiled

    def __getattr__(self, name):
        return getattr(self.compiled, name)

    def get_property(self, name):
        return "NPU" if name == "EXECUTION_DEVICES" else self.compiled.get_property(name)


class Core(openvino.Core):
    def get_property(self, device, name):
        return super().get_property("CPU" if device == "NPU" else device, name)

    def compile_model(self, model, device, config):
        if device == "HETERO:NPU,CPU":
            return super().compile_model(model, "HETERO:CPU", config)
        if model.is_dynamic():
            raise RuntimeError("The stand-in takes no dynamic shapes.")
        return OnNpu(super().compile_model(model, "CPU", config))


openvino.Core = Core
