"""The user's own converter."""

from __future__ import absolute_import, division

import os

from ....worker.adapter import BadUsage, unknown
from ....worker.conversion import ConverterAdapter, files_in, run_converter
from ....worker.hints import Any  # noqa: F401
from .lines import PLACES, filled, words


class Converter(ConverterAdapter):
    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        for key in set(settings) - {"convert"}:
            raise unknown("The target has no setting", key, PLACES)
        words("convert", settings["convert"])
        return settings

    def convert(self, model, settings, folder):
        # type: (Any, dict[str, Any], str) -> tuple[str, dict[str, Any]]
        """It may write a file, a folder, or files that add a suffix to the path that it is given."""
        made = os.path.join(folder, "model.converted")
        line = filled(words("convert", settings["convert"]), model=model.path, converted=made)
        try:
            run_converter("The convert command", line, lambda: files_in(folder))
        except OSError as error:
            raise BadUsage("'%s' cannot be run here: %s. Check the convert command." % (line[0], error.strerror))
        return "model.converted", {}
