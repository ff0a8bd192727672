"""PyTorch models: steps that the worker traced, and replays on request."""
