"""usage: tflite_app.py MODEL SCALE"""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(model_path=sys.argv[1])
interpreter.allocate_tensors()
for each in interpreter.get_input_details():
    interpreter.tensor(each["index"])()[:] = np.random.default_rng(0).random(each["shape"]) * float(sys.argv[2])
interpreter.invoke()
print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).sum())
