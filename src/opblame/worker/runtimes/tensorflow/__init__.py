"""TensorFlow from 1.8 on, through its sessions."""

from .runtime import Runtime

__all__ = ["Runtime"]
