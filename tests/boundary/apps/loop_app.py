"""Steps a model with a state 60 times. Its positions wrap around at the first argument."""

import sys

import numpy as np
import onnxruntime

session, past = onnxruntime.InferenceSession("model.onnx"), np.ones((1, 20), np.float32)
for position in range(60):
    (past,) = session.run(None, {"position": np.int64([position % int(sys.argv[1])]), "past": past})
