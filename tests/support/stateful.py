"""Small models with a state, in ONNX's text syntax. Each node is named after its output."""

import numpy as np
import onnx
from onnx import numpy_helper
from support.networks import noise

FIRST = {"input_ids": np.int64([[3, 1, 4, 1]])}


def written(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)
    return path


def decoder(path, place="Identity(position_ids)", places=100, **weights):
    """One attention head over a cache. With `FIRST`, step k reads position k + 2 and has k + 3 keys."""
    text = f"""(int64[1,S] input_ids, int64[1,S] position_ids, float[1,P,8] past)
        => (float[1,S,30] logits, float[1,T,8] present) {{
        place = {place} word = Gather(words, input_ids) where = Gather(places, place) h = Add(word, where)
        present = Concat<axis=1>(past, h) keys = Transpose<perm=[0,2,1]>(present) scores = MatMul(h, keys)
        weights = Softmax(scores) mixed = MatMul(weights, present) logits = MatMul(mixed, head)}}"""
    tables = {"words": noise(30, 8) / 2, "places": noise(100, 8, seed=1)[:places] / 2, "head": noise(8, 30, seed=2)}
    return written(path, text, **tables, **weights)


def recurrent(path, gain=0.3, width=8):
    """From a gain of about 1 up it is chaotic."""
    text = f"""(float[1,{width}] x, float[1,{width}] state) => (float[1,{width}] y, float[1,{width}] stateN) {{
        fed = MatMul(state, w) sum = Add(fed, x) stateN = Tanh(sum) y = Add(stateN, stateN)}}"""
    return written(path, text, w=noise(width, width) * np.float32(gain / width**0.5))
