"""Rewrites of TFLite models. They prefer ops that the oldest releases have."""
