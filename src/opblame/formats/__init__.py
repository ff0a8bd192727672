"""One folder a format. Each declares its `FORMAT`: see `model/declarations.py`."""
