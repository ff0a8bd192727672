"""Exports a small causal transformer at opset 17. Run by a Python that has torch: SCRIPT OUT FOLDER_WITH_ONNX."""

import sys

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(32), nn.LayerNorm(32)
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 32)
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.first(x)).view(batch, length, 3, 4, 8).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(batch, length, 32))
        return x + self.mlp(self.second(x))


if __name__ == "__main__":
    sys.path.append(sys.argv[2])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(200, 32), Block(), Block(), nn.LayerNorm(32), nn.Linear(32, 5), nn.Softmax(-1))
    torch.onnx.export(
        model.eval(),
        (torch.randint(0, 200, (2, 9)),),
        sys.argv[1],
        opset_version=17,
        dynamo=False,
        input_names=["input_ids"],
        dynamic_axes={"input_ids": {0: "batch", 1: "sequence"}},
    )
