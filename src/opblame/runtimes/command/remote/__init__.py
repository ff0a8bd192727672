"""What runs in the worker, which for this runtime is on the host."""
