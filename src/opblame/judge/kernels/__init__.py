"""Float64 kernels with rounding budgets, shared by every format. They override onnx.reference where it is slow,
wrong, or gives no hold on the error. Each module here registers its own."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
