"""Plants two faults in the ONNX Runtime of any Python that has this folder on its path. They stand in for real bugs.

Sigmoid gives half its value from $WRONG_FROM channels, and a model with a LeakyRelu whose alpha is above 1 aborts.
"""

import os

if "WRONG_FROM" in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    import numpy as np
    import onnx
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, *arguments, **keywords):
            model = onnx.load_from_string(path) if isinstance(path, bytes) else onnx.load(path)
            graph = onnx.shape_inference.infer_shapes(model).graph
            types = {each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)}
            for place, node in reversed(list(enumerate(model.graph.node))):
                if node.op_type == "LeakyRelu" and any(each.f > 1 for each in node.attribute):
                    os.abort()
                read = types.get(node.input[0]) if node.op_type == "Sigmoid" else None
                if read and len(read.shape.dim) > 2 and read.shape.dim[1].dim_value >= int(os.environ["WRONG_FROM"]):
                    output, node.output[0], half = node.output[0], f"planted/{place}", f"planted/half{place}"
                    value = np.array(0.5, onnx.helper.tensor_dtype_to_np_dtype(read.elem_type))
                    model.graph.initializer.append(onnx.numpy_helper.from_array(value, half))
                    model.graph.node.insert(place + 1, onnx.helper.make_node("Mul", [node.output[0], half], [output]))
            super().__init__(model.SerializeToString(), *arguments, **keywords)

    onnxruntime.InferenceSession = Session
