"""One folder a runtime. Each declares its `RUNTIME`: see `model/declarations.py`.

Its `remote` folder is sent to the target, and so are the files beside this one.
"""
