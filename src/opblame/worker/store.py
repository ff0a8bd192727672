"""The worker's temporary folder: blobs, the files of the job in hand, and held tensors."""

from __future__ import absolute_import, division

import errno
import io
import os
import shutil
import tempfile

from . import wire
from .hints import Any  # noqa: F401


class Store(object):
    def __init__(self):
        # type: () -> None
        self.root = tempfile.mkdtemp(prefix="opblame-")
        self.blobs, self.job, self.held, self.scratch = [
            os.path.join(self.root, name) for name in ("blobs", "job", "held", "scratch")
        ]
        self.log = os.path.join(self.root, "log")
        self.cache = None  # type: str | None

    def create(self):
        # type: () -> None
        for folder in (self.blobs, self.job, self.held, self.scratch):
            os.mkdir(folder)

    def remove(self):
        # type: () -> None
        shutil.rmtree(self.root, ignore_errors=True)

    def use_cache(self, folder, wanted):
        # type: (str, dict[str, int]) -> list[str]
        """Those of the digests, given with their sizes, that the cache lacks."""
        self.cache = os.path.join(os.path.expanduser(folder), "weights-1")
        if not os.path.isdir(self.cache):
            os.makedirs(self.cache, 0o700)
        return [key for key, size in wanted.items() if not self._is_cached(key, size)]

    def _is_cached(self, key, size):
        # type: (str, int) -> bool
        import hashlib

        path = self._path(key)
        if not os.path.isfile(path) or os.path.getsize(path) != size:
            return False
        # A damaged weight would be blamed on the runtime.
        digest = hashlib.sha256()
        with io.open(path, "rb", 0) as file:
            for chunk in wire.chunks(file, size):
                digest.update(chunk)
        return key == "sha256-" + digest.hexdigest()

    def _path(self, key):
        # type: (str) -> str
        return os.path.join(self.cache if self.cache and key.startswith("sha256-") else self.blobs, key)

    def receive(self, stream, keys, sizes):
        # type: (Any, list[str], list[int]) -> None
        """Reads every blob off the stream even if the disk fills, so that the link stays in step."""
        failure = None
        for key, size in zip(keys, sizes):
            incoming = wire.chunks(stream, size)
            partial = "%s.%d.part" % (self._path(key), os.getpid())
            try:
                with io.open(partial, "wb") as file:
                    for chunk in incoming:
                        file.write(chunk)
                os.rename(partial, self._path(key))
            except EnvironmentError as error:
                failure = error
                for _ in incoming:
                    pass
            finally:
                if os.path.exists(partial):
                    os.remove(partial)
        if failure is not None:
            raise failure

    def forget(self, keys):
        # type: (list[str]) -> None
        for key in keys:
            if os.path.exists(os.path.join(self.blobs, key)):
                os.remove(os.path.join(self.blobs, key))

    def lay_out(self, files, literals):
        # type: (dict[str, list[Any]], Any) -> None
        """Makes the job's files. A part is a blob's key, or the start and end of a stretch of `literals`."""
        shutil.rmtree(self.job)
        os.mkdir(self.job)
        for name, parts in files.items():
            path = os.path.normpath(os.path.join(self.job, name))
            if not path.startswith(self.job + os.sep):
                raise OSError(errno.EINVAL, "a file's name leads out of the job's folder", name)
            if not os.path.isdir(os.path.dirname(path)):
                os.makedirs(os.path.dirname(path))
            # Copies, not links: ONNX refuses external data that has a second link.
            with io.open(path, "wb") as file:
                for part in parts:
                    if isinstance(part, list):
                        file.write(memoryview(literals)[part[0] : part[1]])
                        continue
                    with io.open(self._path(part), "rb", 0) as blob:
                        shutil.copyfileobj(blob, file, wire.CHUNK)
