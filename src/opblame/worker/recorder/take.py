"""One run of `record`: where it writes, and whether it replaces the recording that was there."""

from __future__ import absolute_import, division

import os

from ..hints import Any  # noqa: F401
from . import drafts, folder


class Occupied(Exception):
    """The folder has files of these names that are not a recording's."""


class Take(object):
    """A recording under way.

    Its `path` is a draft where there is an earlier recording, and else `out`, so a power cut hides nothing.
    After `end`, `is_in` says whether `out` holds this recording, and `words` is what to tell the user.
    """

    def __init__(self, out, index):
        # type: (str, dict[str, Any]) -> None
        earlier = (
            [os.path.join(model, folder.MANIFEST) for model in folder.models_in(out)] if os.path.isdir(out) else []
        )
        earlier += filter(os.path.lexists, [os.path.join(out, folder.INDEX)])
        for path in earlier:
            if folder.read_json(path) is None:
                raise Occupied("%s exists and opblame did not write it. Move it away, or give another --out." % path)
        self.out, self.index, self.is_in = out, index, False
        self.words = []  # type: list[str]
        self.full = ""  # The disk that had no room, if one had none.
        self._draft = drafts.Draft(out, "recording") if earlier else None
        self.path = self._draft.path if self._draft else out

    def __enter__(self):
        # type: () -> Take
        try:
            folder.begin(self.path, self.index)
            folder.mark_room(self.path)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # type: (*Any) -> None
        folder.take_room(self.path)
        if self._draft:
            self._draft.__exit__()

    def end(self, status):
        # type: (int | None) -> None
        """`status` is the application's, or None where its end was not seen."""
        if not os.path.isdir(self.path):
            self.words = ["The application removed %s, and the recording with it. Give another --out." % self.out]
            return
        self.index["exit"] = status
        self.is_in = self._draft is None
        calls, summary = folder.summary(self.path)
        notes = folder.notes_in(self.path)
        if not folder.take_room(self.path):
            self.full = self.full or drafts.disk_of(self.out)
        try:
            folder.write_json(os.path.join(self.path, folder.INDEX), self.index)
            if self.full:
                folder.add_note(self.path, "This recording is not whole: there was no room on %s." % self.full)
            elif self._draft and _worth(self.path) >= _worth(self.out):
                if status is None and _worth(self.out):
                    self._draft.kept = True
                else:
                    self._move_in(self._draft)
        except EnvironmentError as error:
            if not drafts.is_full(error):
                raise
            self.full = self.full or drafts.disk_of(self.out)
        if self.full:
            self.words = ["The recording is not whole: there is no room on %s. Free some space there." % self.full]
        elif not calls or status is None or os.isatty(2):  # Otherwise stderr belongs to the application.
            self.words = [folder.summary(self.out)[1] if self.is_in else summary] + notes
        if not self.is_in:
            self.words.append("%s still holds the earlier recording." % self.out)

    def _move_in(self, draft):
        # type: (drafts.Draft) -> None
        old = _files_of_recording(self.out)
        new = [(folder.NOTES, folder.NOTES)] if os.path.exists(os.path.join(self.path, folder.NOTES)) else []
        number = 0
        for model in folder.models_in(self.path):
            # The manifest comes first and leaves last, so that whatever a stop leaves behind is known to be ours.
            files = sorted(_files_in(model), key=lambda name: name != folder.MANIFEST)
            number += 1
            while not _is_free(self.out, "model-%d" % number, files, old):
                number += 1
            source, place = os.path.basename(model), "model-%d" % number
            new += [(os.path.join(source, name), os.path.join(place, name)) for name in files]
        head = (folder.INDEX, folder.as_json(dict(self.index, folder=draft.name)), folder.as_json(self.index))
        draft.move_in([head], old, new)
        self.is_in = True


def _worth(out):
    # type: (str) -> int
    """2 for a recording with calls, 1 for one with only a model, and 0 for one with nothing."""
    return 2 if folder.summary(out)[0] else int(bool(folder.models_in(folder.current(out))))


def _files_in(model):
    # type: (str) -> list[str]
    paths = [os.path.join(root, name) for root, _, names in os.walk(model) for name in names if name[0] != "."]
    return [os.path.relpath(path, model) for path in paths]


def _files_of_recording(out):
    # type: (str) -> list[str]
    """The files that its manifests name. Any other is the user's."""
    found = [folder.NOTES] if os.path.isfile(os.path.join(out, folder.NOTES)) else []
    for model in folder.models_in(out):
        manifest = folder.read_json(os.path.join(model, folder.MANIFEST)) or {}
        tensors = [each for call in manifest.get("calls", ()) for each in call["inputs"] + (call.get("outputs") or [])]
        named = [each.get("file") for each in [manifest] + tensors] + manifest.get("beside", [])
        named += manifest.get("trail", [])
        named = [folder.as_bytes(os.path.normpath(name)) for name in named if name]
        names = [name for name in _files_in(model) if folder.as_bytes(name) in named]
        found += [os.path.join(os.path.basename(model), name) for name in names + [folder.MANIFEST]]
    return found


def _is_free(out, model, files, leaving):
    # type: (str, str, list[str], list[str]) -> bool
    if os.path.lexists(os.path.join(out, model)) and os.path.join(model, folder.MANIFEST) not in leaving:
        return False
    paths = [os.path.join(model, name) for name in files]
    return all(path in leaving or not os.path.lexists(os.path.join(out, path)) for path in paths)
