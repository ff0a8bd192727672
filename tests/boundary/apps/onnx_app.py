"""usage: onnx_app.py MODEL INPUTS.npy [HOW]"""

import os
import signal
import sys
import time

import numpy as np
import onnxruntime

model, inputs, how = [*sys.argv[1:], "run"][:3]
if how == "bytes":
    with open(model, "rb") as file:
        model = file.read()
session = onnxruntime.InferenceSession(model)
name, output = session.get_inputs()[0].name, session.get_outputs()[0].name
samples = np.load(inputs)
for _ in range(5 * (how == "warm")):
    session.run(None, {name: np.zeros_like(samples[:1])})
if how == "sabotage":
    np.save = None
if how == "fork" and os.fork():
    os.wait()
for sample in samples:
    if how == "binding":
        binding = session.io_binding()
        binding.bind_cpu_input(name, sample[None])
        binding.bind_output(output)
        session.run_with_iobinding(binding)
        results = binding.copy_outputs_to_cpu()
    elif how == "values":
        fed = {name: onnxruntime.OrtValue.ortvalue_from_numpy(sample[None])}
        results = [value.numpy() for value in session.run_with_ort_values([output], fed)]
    else:
        results = session.run(output_names=None, input_feed={name: sample[None]})
    print(results[0].sum(), flush=True)
if how == "crash":
    os.kill(os.getpid(), signal.SIGKILL)
if how == "forever":
    try:
        print("waiting", flush=True)
        time.sleep(120)
    except KeyboardInterrupt:
        sys.exit(42)
