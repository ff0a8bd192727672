"""Faults of an export, planted in a decoder that onnxruntime-genai's builder wrote."""

import shutil

import onnx

_POSITIONS = """g (int64[B,S] input_ids, int64[B,T] attention_mask) => (int64[1,S] positions) {{
    zero = Constant<value_int=0>() one = Constant<value_int=1>() axes = Constant<value_ints=[0]>()
    last = Constant<value_int={last}>()
    ids_shape = Shape(input_ids) mask_shape = Shape(attention_mask)
    new = Gather(ids_shape, one) total = Gather(mask_shape, one) past = {past}
    end = Add(past, new) counted = Range(past, end, one) clamped = Min(counted, last)
    positions = Unsqueeze(clamped, axes)
}}"""


def _with_positions(model, past, last):
    nodes = onnx.parser.parse_graph(_POSITIONS.format(past=past, last=last)).node
    for place, node in enumerate(nodes):
        node.name = f"planted/{node.output[0]}"
        model.graph.node.insert(place, node)
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            node.input[9] = "positions"


def clamped_positions(model, last):
    _with_positions(model, "Sub(total, new)", last)


def baked_past_length(model):
    """As when the export was traced on a first call."""
    _with_positions(model, "Identity(zero)", 8191)


def swapped_cache_outputs(model, layer):
    (node,) = (node for node in model.graph.node if f"present.{layer}.key" in node.output)
    node.output[1], node.output[2] = node.output[2], node.output[1]


def planted(folder, source, plant, *arguments):
    folder.mkdir()
    for file in source.iterdir():
        if file.name != "model.onnx":
            shutil.copy(file, folder)
    model = onnx.load(source / "model.onnx", load_external_data=False)
    plant(model, *arguments)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder
