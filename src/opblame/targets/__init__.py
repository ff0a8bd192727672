"""Runtimes in their places: specs, environments, transports and the live worker."""
