"""One file a runtime. Each has `MODULES`, a literal tuple of module names, and `install(module)`.

`install` runs right after the application has imported one of those modules. It wraps methods with a `Tap`, whose
watchers tell the journal about models and calls. `onnxruntime.py` is the example.
"""
