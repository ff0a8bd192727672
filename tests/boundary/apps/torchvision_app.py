"""Its image is float32, which ToTensor divides by 255 in one release of torchvision and not in the next."""

import sys

import numpy as np
import torch
from torchvision import transforms

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval()
image = np.load(sys.argv[1]).astype(np.float32)
print(model(transforms.ToTensor()(image)[None]).max().item())
