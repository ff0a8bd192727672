"""TensorRT 7 and later, and TensorRT-RTX. Reproducers carry the source of every module here but `runtime`, `outline`
and `settings`. So the others import only names, never modules, from this package, and share one namespace.
"""

from .runtime import Runtime

__all__ = ["Runtime"]
