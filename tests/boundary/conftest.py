import numpy as np
import pytest
from support.preprocessing import Pipeline, painted


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture
def inputs(tmp_path):
    """Three pictures for examples/pad_avgpool.onnx."""
    np.save(path := tmp_path / "inputs.npy", Pipeline(16, 16)(*(painted(seed, 48, 64) for seed in range(3))))
    return path
