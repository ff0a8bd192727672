"""Remedies for PyTorch: each wraps one module, or one function inside one module, in a patch file."""
