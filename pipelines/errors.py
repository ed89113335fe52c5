"""The error and warning types whose messages are shown to users."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected_messages: ContextVar[list[str] | None] = ContextVar("collected_messages", default=None)


class InputError(ValueError):
    """An input is invalid. The message names the file or parameter, and the cause."""


class InputWarning(UserWarning):
    """Part of an input was inferred, repaired or omitted. The message names the file and the cause."""


def emit_warning(message: str) -> None:
    """Append `message` to the innermost `collect_warnings` list or, outside of any, issue an `InputWarning`."""
    messages = _collected_messages.get()
    if messages is None:
        warnings.warn(message, InputWarning, stacklevel=3)
    elif message not in messages:
        messages.append(message)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the distinct `emit_warning` messages of this thread, instead of `warnings`."""
    messages: list[str] = []
    token = _collected_messages.set(messages)
    try:
        yield messages
    finally:
        _collected_messages.reset(token)


@contextmanager
def add_error_context(name: object) -> Iterator[None]:
    """Convert any exception in the block to an `InputError` whose message starts with `name`.

    Decoding libraries raise arbitrary exception types on a corrupt file.
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except ImportError as error:
        raise InputError(f"{name}: reading it needs a library that failed to load ({error})") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename is not None:
            other = "" if str(error.filename) == str(name) else f": {error.filename}"
            raise InputError(f"{name}: cannot be read ({error.strerror}{other})") from error
        raise InputError(f"{name}: is damaged or cannot be read ({error or type(error).__name__})") from error
