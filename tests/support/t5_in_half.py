"""Run by PyTorch: flan-t5-small's encoder as ONNX in both precisions, and where a real float16 run overflows.

usage: t5_in_half.py FOLDER
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

NAME = "google/flan-t5-small"
TEXT = "Translate to German: The quick brown fox jumps over the lazy dog, and then it runs far away into the forest."
os.chdir(sys.argv[1])
ids = transformers.AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt")["input_ids"]
np.savez("in.npz", input_ids=ids.numpy())
net = transformers.T5EncoderModel.from_pretrained(NAME, dtype=torch.float32, return_dict=False).eval()
for kind in ("float32", "float16"):
    net.to(getattr(torch, kind))
    torch.onnx.export(net, (ids,), f"{kind}.onnx", input_names=["input_ids"], opset_version=17, dynamo=False)

running, overflows = [], []


class Watching(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes each op that makes more infinities than it was given, with the module that ran it."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        before = sum(int(each.isinf().sum()) for each in args if torch.is_tensor(each))
        if torch.is_tensor(result) and result.dtype == torch.float16 and result.isinf().sum() > before:
            overflows.append([running[-1], op.overloadpacket.__name__])
        return result


for name, module in net.named_modules():
    module.register_forward_pre_hook(lambda *_, name=name: running.append(name))
    module.register_forward_hook(lambda *_: running.__delitem__(-1))
with torch.no_grad(), Watching():
    net(ids)
Path("overflows.json").write_text(json.dumps(overflows))
