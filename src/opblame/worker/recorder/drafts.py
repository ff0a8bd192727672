"""How every verb replaces its earlier result: the new one is made in a draft beside it, and moved in once it is whole.

A result is some files and its heads, the files of fixed names that name the others. Several files cannot be replaced in
one step, so the heads first come to name the files in the draft, then those are linked into place, and then the heads
name them there. Wherever that is stopped, each head names one whole result.

This is part of the recorder because a board has to do it without opblame.
"""

from __future__ import absolute_import, division

import binascii
import errno
import io
import os
import re
import shutil

from ..hints import Any  # noqa: F401

NAME = r"\.opblame-(report|recording)-[0-9a-f]{8}$"
_WORK = ".moving"
_replace = getattr(os, "replace", os.rename)


class Draft(object):
    """A hidden folder in `out`. It is removed at the end of the `with` block, unless it has come to be `kept`."""

    def __init__(self, out, kind):
        # type: (str, str) -> None
        self.out, self.kept, self._made_out = out, False, not os.path.isdir(out)
        self._prefix = ".opblame-%s-" % kind
        self.name = self._prefix + str(binascii.hexlify(os.urandom(4)).decode("ascii"))
        self.path = os.path.join(out, self.name)
        os.makedirs(self.path)
        self._hold = _hold(self.path)

    def __enter__(self):
        # type: () -> Draft
        return self

    def __exit__(self, *_):
        # type: (*Any) -> None
        shutil.rmtree(os.path.join(self.path, _WORK) if self.kept else self.path, ignore_errors=True)
        if self._hold is not None:
            os.close(self._hold)
        if self._made_out:
            _remove_if_empty(self.out)

    def move_in(self, heads, old, new, spare=()):
        # type: (list[tuple[str, bytes, bytes]], list[str], list[tuple[str, str]], Any) -> bool
        """False if the files could not be put in place, so that the heads go on naming them in the draft.

        A head is its name, its text while the files are in the draft, and its text after. `old` lists the paths in
        `out` to remove, and `new` pairs each path in the draft with its path in `out`. Drafts that earlier runs left
        are removed too, except those named in `spare`.
        """
        work = os.path.join(self.path, _WORK)
        os.mkdir(work)
        # Whatever takes room comes first, while a full disk still changes nothing.
        for name, before, after in heads:
            _write(os.path.join(work, "before-" + name), before)
            _write(os.path.join(work, "after-" + name), after)
        for number, (source, _) in enumerate(new):
            _clone(os.path.join(self.path, source), os.path.join(work, "new-%d" % number))
        self.kept = True
        for name, _, _ in heads:
            _replace(os.path.join(work, "before-" + name), os.path.join(self.out, name))
        try:
            for number, name in enumerate(old):
                os.rename(os.path.join(self.out, name), os.path.join(work, "old-%d" % number))
                if os.path.dirname(name):
                    _remove_if_empty(os.path.join(self.out, os.path.dirname(name)))
            for number, (_, name) in enumerate(new):
                _put(os.path.join(work, "new-%d" % number), os.path.join(self.out, name))
        except EnvironmentError:
            return False
        for name, _, _ in reversed(heads):
            _replace(os.path.join(work, "after-" + name), os.path.join(self.out, name))
        self.kept = False
        for name in os.listdir(self.out):
            if name.startswith(self._prefix) and re.match(NAME, name) and name != self.name and name not in spare:
                _remove_if_abandoned(os.path.join(self.out, name))
        return True


def is_full(error):
    # type: (BaseException) -> bool
    """Whether a write failed for lack of room."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def disk_of(path):
    # type: (str) -> str
    mount = os.path.realpath(path)
    while not os.path.ismount(mount) and mount != os.path.dirname(mount):
        mount = os.path.dirname(mount)
    return "the disk that holds %s (mounted at %s)" % (re.sub(r".\.opblame-.*", "", path), mount)


def _hold(folder):
    # type: (str) -> int | None
    """A lock that says that the draft is in use, and ends with this process. None where it cannot be had."""
    try:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
    except (ImportError, EnvironmentError):
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except EnvironmentError:
        os.close(descriptor)
        return None
    return descriptor


def _remove_if_abandoned(folder):
    # type: (str) -> None
    descriptor = _hold(folder)
    if descriptor is not None:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(descriptor)


def _remove_if_empty(folder):
    # type: (str) -> None
    try:
        os.rmdir(folder)
    except EnvironmentError:
        pass


def _write(path, data):
    # type: (str, bytes) -> None
    with io.open(path, "ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _clone(source, copy):
    # type: (str, str) -> None
    if os.path.isdir(source):
        os.mkdir(copy)
        for name in os.listdir(source):
            _clone(os.path.join(source, name), os.path.join(copy, name))
        return
    try:
        os.link(source, copy)
    except (AttributeError, EnvironmentError):  # A memory card's file system has no links.
        shutil.copy(source, copy)
    _write(copy, b"")  # It must be on the disk before the old one is given up.


def _put(source, path):
    # type: (str, str) -> None
    if os.path.lexists(path):
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), path)
    if not os.path.isdir(os.path.dirname(path)):
        os.makedirs(os.path.dirname(path))
    os.rename(source, path)
