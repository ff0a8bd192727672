"""The machine, and the versions of the libraries that the application has loaded."""

from __future__ import absolute_import, division

import os
import re
import sys

from ..hints import Any  # noqa: F401

_STANDARD = os.path.dirname(os.__file__)
_installed = {}  # type: dict[str, dict[str, str]]


def machine(device):
    # type: (str) -> dict[str, str]
    from ..machine import fingerprint  # It needs POSIX, which recording does not.

    return fingerprint(device.startswith(("cuda", "gpu", "tensorrt")))


def libraries():
    # type: () -> dict[str, str]
    """Reads only what each module already holds: asking a lazy one for an attribute could import or warn."""
    found = {}
    for name, module in list(sys.modules.items()):
        if "." in name or name.startswith("_") or not isinstance(module, type(sys)):
            continue
        fields = object.__getattribute__(module, "__dict__")
        home = _home_of(fields)
        if home is None or (home.startswith(_STANDARD) and "-packages" not in home):
            continue
        version = fields.get("__version__")
        version = version if isinstance(version, (str, type(b"".decode()))) else _versions_in(home).get(name.lower())
        if version:
            found[name] = str(version)
    return found


def _home_of(fields):
    # type: (dict[str, Any]) -> str | None
    path = fields.get("__file__")
    if not isinstance(path, str):
        return None
    return os.path.dirname(os.path.dirname(path) if "__path__" in fields else path)


def _versions_in(home):
    # type: (str) -> dict[str, str]
    if home not in _installed:
        names = os.listdir(home) if os.path.isdir(home) else []
        matches = filter(None, (re.match(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info$", name) for name in names))
        _installed[home] = {match.group(1).lower(): match.group(2) for match in matches}
    return _installed[home]
