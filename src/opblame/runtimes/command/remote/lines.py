"""A command line as the user set it. It is split into words once, and no shell reads it."""

from __future__ import absolute_import, division

import re
import shlex

from ....worker.adapter import BadUsage
from ....worker.hints import Any  # noqa: F401

PLACES = {"run": ("model", "inputs", "outputs"), "convert": ("model", "converted")}


def words(key, line):
    # type: (str, Any) -> list[str]
    example = "--set '%s=PROGRAM %s'" % (key, " ".join("{%s}" % place for place in PLACES[key]))
    try:
        split = [str(word) for word in line] if isinstance(line, list) else shlex.split(str(line or ""))
    except ValueError as error:
        raise BadUsage("The %s command cannot be split into words: %s. Write %s." % (key, str(error).lower(), example))
    if not split:
        raise BadUsage("The target needs a %s command. Write %s." % (key, example))
    for place in PLACES[key]:
        if not any("{%s}" % place in word for word in split):
            raise BadUsage("The %s command has no {%s}. Write %s." % (key, place, example))
    if set(split) & {"|", "&&", ";", ">", "<", "2>&1"}:
        raise BadUsage("No shell reads the %s command. Put its steps in a script, and write %s." % (key, example))
    return split


def filled(split, **paths):
    # type: (list[str], **str) -> list[str]
    return [re.sub(r"\{(%s)\}" % "|".join(paths), lambda found: paths[found.group(1)], word) for word in split]
