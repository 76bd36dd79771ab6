"""Locks on single bytes of an empty file. The system frees them when their process dies, and only then."""

import errno
import os
import sys
import threading


class LockFile:
    """One for each file in a process, never closed: closing any descriptor of a file frees all its locks."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.forget()

    def forget(self) -> None:
        self._holders: dict[int, object] = {}
        self._lock = threading.Lock()

    def lock(self, number: int, holder: object) -> bool:
        with self._lock:
            if number not in self._holders:
                try:
                    _set(self._descriptor, number, locked=True)
                except OSError as error:
                    if error.errno in (errno.EACCES, errno.EAGAIN):
                        return False
                    raise
            return self._holders.setdefault(number, holder) is holder

    def unlock(self, number: int) -> None:
        with self._lock:
            if self._holders.pop(number, None):
                _set(self._descriptor, number, locked=False)


_files: dict[tuple[int, int], LockFile] = {}


def lock_file(path: str, mode: int) -> LockFile:
    if not os.path.exists(path) or identity(path) not in _files:
        opened = LockFile(os.open(path, os.O_RDWR | os.O_CREAT, mode))
        _files.setdefault(identity(path), opened)
    return _files[identity(path)]


def identity(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_dev, found.st_ino


if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set(descriptor: int, offset: int, locked: bool) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset)

    def _forget_all() -> None:  # a child inherits no locks
        for file in _files.values():
            file.forget()

    os.register_at_fork(after_in_child=_forget_all)
