"""Plants the fault that $PLANT describes in the ONNX Runtime of any Python that has this folder on its path."""

import json
import os

if "PLANT" in os.environ:
    import planted_sessions

    planted_sessions.install(json.loads(os.environ["PLANT"]))
