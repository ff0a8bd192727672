"""Rewrites of ONNX nodes. `rewrite.py` says how one is written."""
