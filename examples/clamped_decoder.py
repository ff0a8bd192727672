"""Writes a small decoder with a cache, and a copy with a PLANTED fault of the export: positions stop at 31."""

import numpy as np
import onnx
from onnx import numpy_helper

TEXT = """<ir_version: 9, opset_import: ["": 17]>
decoder (int64[1,S] input_ids, int64[1,S] position_ids, float[1,P,16] past)
    => (float[1,S,40] logits, float[1,T,16] present) {{
    last = Constant<value_int=31>()
    position = {position}
    word = Gather(words, input_ids)
    place = Gather(places, position)
    hidden = Add(word, place)
    present = Concat<axis=1>(past, hidden)
    keys = Transpose<perm=[0,2,1]>(present)
    scores = MatMul(hidden, keys)
    attention = Softmax(scores)
    mixed = MatMul(attention, present)
    logits = MatMul(mixed, head)
}}"""
SHAPES = {"words": (40, 16), "places": (128, 16), "head": (16, 40)}

for path, position in {"decoder.onnx": "Identity(position_ids)", "exported.onnx": "Min(position_ids, last)"}.items():
    model, random = onnx.parser.parse_model(TEXT.format(position=position)), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 2, name))
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)
np.savez("prompt.npz", input_ids=np.int64([[7, 2, 9]]))
