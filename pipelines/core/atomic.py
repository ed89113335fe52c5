"""Atomic creation of output files and directories."""

import os
import re
import shutil
import signal
import socket
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from ..errors import InputError

TERMINATION_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", "SIGXCPU") if hasattr(signal, name)
)
_HOST_ID = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_STAGING_NAME = re.compile(r"\.partial-(?:(?P<host_id>[0-9a-f]{8})-(?P<pid>\d+)-)?\w{8}")


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or directory, which becomes `target` only if the block succeeds.

    An existing directory is filled, not replaced: it may be a mount point or a working directory.
    An `OSError`, such as a full disk, is raised as an `InputError` that names `target`.
    """
    try:
        is_directory = target.is_dir()
        with create_staging_directory(target if is_directory else target.parent) as staging_directory:
            staged_path = staging_directory / (target.name or "output")
            try:
                yield staged_path
            except InputError as error:
                # The message of a nested `write_atomically` names a path that the user never sees.
                error.args = (str(error).replace(str(staged_path), str(target)),)
                raise
            if staged_path.is_file():
                # Network file systems report a full disk only on fsync.
                with staged_path.open("r+b") as file:
                    os.fsync(file.fileno())
            with defer_signals():
                if is_directory and staged_path.is_dir():
                    _move_entries(staged_path, target)
                else:
                    staged_path.replace(target)
    except (ConnectionError, TimeoutError):
        raise
    except OSError as error:
        raise InputError(f"{target}: cannot be written ({error.strerror or error})") from error


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden directory in `parent`. On exit, delete it and every ancestor that it created and left empty."""
    with ExitStack() as cleanup:
        with defer_signals():
            missing_parents = list(takewhile(lambda path: not path.exists(), (parent, *parent.parents)))
            cleanup.callback(_remove_empty_directories, missing_parents)
            parent.mkdir(parents=True, exist_ok=True)
            directory = Path(tempfile.mkdtemp(prefix=f".partial-{_HOST_ID}-{os.getpid()}-", dir=parent))
            cleanup.callback(_remove_tree, directory)
        yield directory


def list_entries(directory: Path) -> list[Path]:
    """The entries of `directory`, except staging directories."""
    return [path for path in directory.iterdir() if not _STAGING_NAME.fullmatch(path.name)]


def remove_orphaned_staging(directory: Path) -> None:
    """Delete the staging directories in `directory` whose process ran on this host and was killed."""
    for path in directory.glob(".partial-*"):
        import psutil

        match = _STAGING_NAME.fullmatch(path.name)
        if match and match["host_id"] == _HOST_ID and not psutil.pid_exists(int(match["pid"])):
            _remove_tree(path)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Postpone the Python handlers of `TERMINATION_SIGNALS` until the block ends, so that none raises inside it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pending_signals: list[int] = []
    handlers = {number: handler for number in TERMINATION_SIGNALS if callable(handler := signal.getsignal(number))}
    try:
        for number in handlers:
            signal.signal(number, lambda received, frame: pending_signals.append(received))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if pending_signals:
            handlers[pending_signals[0]](pending_signals[0], None)


def _move_entries(source: Path, target: Path) -> None:
    """Move every entry of `source` into `target`, or none."""
    names = sorted(path.name for path in source.iterdir())
    if conflict := next((name for name in names if os.path.lexists(target / name)), None):
        raise InputError(f"{target}: {conflict} was created there while the job ran; choose another output directory")
    with ExitStack() as rollback:
        for name in names:
            (source / name).rename(target / name)
            rollback.callback((target / name).rename, source / name)
        rollback.pop_all()


def _remove_tree(directory: Path) -> None:
    with defer_signals():
        shutil.rmtree(directory, ignore_errors=True)


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
