"""TFLite's interpreter, from the first found of LiteRT, tflite_runtime, tf.lite and tf.contrib.lite; and its GPU."""

from __future__ import absolute_import, division

from ....worker.adapter import Adapter, BadUsage, as_bool, as_int, as_names, unknown
from ....worker.hints import Any  # noqa: F401
from .gpu import GPU_OPTIONS, GpuLoading, gpu_lines
from .loading import DELEGATES, RESOLVER, Loading, lines


def fix_lines(settings):
    # type: (dict[str, Any]) -> Any
    return gpu_lines(settings) if set(settings).intersection(GPU_OPTIONS) else lines(settings)


class Gpu(GpuLoading, Adapter):
    device = "gpu"

    def fingerprint(self):
        # type: () -> dict[str, str]
        return {"runtime_build": "ai_edge_litert"}

    def do_keywords(self, folder, settings):
        # type: (str, dict[str, Any]) -> list[str]
        return self.options

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        for key in settings:
            if key not in self.options:
                raise unknown("LiteRT %s has no GPU option" % self.version, key, self.options)
        return {key: as_bool(key, value) for key, value in settings.items()}


class Runtime(Loading, Adapter):
    def __new__(cls, device):
        # type: (str) -> Any
        return Gpu(device) if device.lower() == "gpu" else object.__new__(cls)

    def __init__(self, device):
        # type: (str) -> None
        if device.lower() != "cpu":
            raise BadUsage(
                "TFLite has no device '%s'. Choose cpu or gpu, or name a delegate's library with --set %s=PATH."
                % (device, DELEGATES)
            )
        self.device = "cpu"
        Loading.__init__(self, device)

    def fingerprint(self):
        # type: () -> dict[str, str]
        return {"runtime_build": self.package.__name__}

    def do_keywords(self, folder, settings):
        # type: (str, dict[str, Any]) -> list[str]
        return sorted(self.keywords)

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        return {key: self._typed(key, value) for key, value in settings.items()}

    def _typed(self, key, value):
        # type: (str, Any) -> Any
        if key not in self.keywords:
            advice = "" if self.keywords else "This release takes no settings."
            raise unknown("TFLite %s has no Interpreter keyword" % self.version, key, self.keywords, advice)
        if key == RESOLVER:
            known = self.module.OpResolverType.__members__
            name = str(value).split(".")[-1]
            if name not in known:
                raise unknown("TFLite %s has no op resolver" % self.version, name, known)
            return name
        if key == DELEGATES:
            delegates = _as_delegates(value)
            for each in delegates:
                self._load_delegate(each["library"], each["options"])
            return delegates
        if key == "num_threads":
            if as_int(key, value) < 1:
                raise BadUsage("The setting num_threads takes a number from 1 up, not '%s'." % value)
            return as_int(key, value)
        return as_bool(key, value) if isinstance(self.keywords[key], bool) else value


def _as_delegates(value):
    # type: (Any) -> list[dict[str, Any]]
    """Each is a library's path, or {"library": path, "options": {...}}."""
    given = [value] if isinstance(value, dict) else value if isinstance(value, list) else as_names(DELEGATES, value)
    delegates = [each if isinstance(each, dict) else {"library": each} for each in given]
    if not all("library" in each and set(each) <= {"library", "options"} for each in delegates):
        raise BadUsage('The setting %s takes paths, or {"library": PATH, "options": {...}}.' % DELEGATES)
    return [{"library": str(each["library"]), "options": each.get("options") or {}} for each in delegates]
