"""How many draws `opblame selftest` judges in a second on ONNX Runtime's CPU, with all its other work included.

usage: python benchmarks/sweeping.py [SECONDS]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path


def measure(seconds=30):
    with tempfile.TemporaryDirectory() as out:
        words = ["selftest", "--target", "onnxruntime", "--set", "intra_op_num_threads=1", "--budget", str(seconds)]
        subprocess.run([sys.executable, "-m", "opblame", *words, "--out", out], capture_output=True, check=False)
        report = json.loads(Path(out, "report.json").read_text())
    return report["details"]["draws"] / report["cost"]["seconds"]


if __name__ == "__main__":
    print(f"{measure(*sys.argv[1:2]):.0f} draws a second")
