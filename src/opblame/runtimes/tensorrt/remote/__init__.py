"""What runs on the target. Reproducers carry the source of every module here but `adapter` and `settings`.

So the others import only names, never modules, from this package, and share one namespace.
"""
