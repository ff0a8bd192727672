"""Wraps a runtime's methods so that nothing the recorder does can reach the application."""

from __future__ import absolute_import, division

import functools
import threading
import weakref

from ..hints import Any  # noqa: F401
from . import drafts, folder
from .imports import settings

_MOST_NOTES = 20
_noted = set()  # type: set[str]


def note(text):
    # type: (str) -> None
    if text not in _noted and len(_noted) < _MOST_NOTES:
        _noted.add(text)
        try:
            folder.add_note(settings["out"], text)
        except Exception:
            pass


def guarded(what, action, *arguments, **keywords):
    # type: (str, Any, *Any, **Any) -> Any
    """The action's result, or None and a note in the recording."""
    try:
        return action(*arguments, **keywords)
    except Exception as error:
        _failed(what, error)
        return None


def _failed(what, error):
    # type: (str, Exception) -> None
    if drafts.is_full(error):
        folder.take_room(settings["out"])
    try:
        reason = "%s: %s" % (type(error).__name__, str(error)[:200])
    except Exception:
        reason = type(error).__name__
    note("Recording %s failed (%s). The application went on without it." % (what, reason))


class _Inside(threading.local):
    active = False


class Tap(object):
    """A runtime's wrapped methods. Only the outermost of them is watched: a model's layers are not models."""

    def __init__(self, bypassed=bool):
        # type: (Any) -> None
        """While `bypassed()` is true the wrappers do nothing at all, as under a compiler that reads them."""
        self._inside, self._bypassed = _Inside(), bypassed

    def wrap(self, owner, name, watch=None):
        # type: (Any, str, Any) -> None
        """`watch` takes the method's arguments before it runs, and may return a function to call with its result."""
        original = getattr(owner, name, None)
        if original is None or getattr(original, "_opblame_tap", None) is self:
            return
        inside, bypassed, what = self._inside, self._bypassed, "%s.%s" % (owner.__name__, name)

        def wrapper(*arguments, **keywords):
            # type: (*Any, **Any) -> Any
            if bypassed() or inside.active:
                return original(*arguments, **keywords)
            inside.active = True
            try:
                try:
                    finish = watch and watch(*arguments, **keywords)
                except Exception as error:
                    finish = None
                    _failed(what, error)
                result = original(*arguments, **keywords)
                if finish:
                    guarded(what, finish, result)
                return result
            finally:
                inside.active = False

        kept = [each for each in functools.WRAPPER_ASSIGNMENTS if hasattr(original, each)]
        functools.update_wrapper(wrapper, original, kept, ())
        vars(wrapper)["_opblame_tap"] = self
        setattr(owner, name, wrapper)


class Attached(object):
    """What a hook remembers about the application's objects, without keeping them alive or changing them."""

    def __init__(self):
        # type: () -> None
        self._entries = {}  # type: dict[int, tuple[Any, dict[Any, Any]]]

    def has(self, owner):
        # type: (Any) -> bool
        return id(owner) in self._entries

    def of(self, owner):
        # type: (Any) -> dict[Any, Any]
        """An object that takes no weak reference is kept alive, lest another come to have its identity."""
        key, entries = id(owner), self._entries
        if key not in entries:
            is_weak = type(owner).__weakrefoffset__ != 0
            entries[key] = (weakref.ref(owner, lambda _: entries.pop(key, None)) if is_weak else owner, {})
        return entries[key][1]
