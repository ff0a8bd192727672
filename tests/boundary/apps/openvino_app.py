"""usage: openvino_app.py MODEL INPUTS.npy"""

import sys

import numpy as np

sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402

core, samples = openvino.Core(), np.load(sys.argv[2])
compiled = core.compile_model(core.read_model(sys.argv[1]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
print(compiled(samples[:1])[0].sum())
request = compiled.create_infer_request()
print(request.infer({compiled.input(0): samples[1:2]})[0].sum())
request.set_input_tensor(openvino.Tensor(samples[2:3]))
request.start_async()
request.wait()
print(request.get_output_tensor().data.sum())
queue = openvino.AsyncInferQueue(compiled, 1)
queue.start_async({0: 2 * samples[:1]})
queue.wait_all()
