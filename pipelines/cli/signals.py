"""Termination signals as exceptions, so that a command ends with cleanup and without a traceback."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..core.atomic import TERMINATION_SIGNALS

_RESEND_DELAY_S = 0.01


class Terminated(KeyboardInterrupt):
    """Unwinds the stack as Ctrl-C does, which deletes partial outputs and cancels remote jobs."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Raise `Terminated` for each termination signal whose action is the default, so that `nohup` still works."""
    previous_hook = sys.unraisablehook

    def raise_terminated(signal_number: int, frame: object) -> None:
        raise Terminated(signal_number)

    def retry_signal(unraisable: Any) -> None:
        # Python discards an exception that a signal handler raises inside a finalizer.
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            signal_number = getattr(unraisable.exc_value, "signal_number", signal.SIGINT)
            threading.Timer(_RESEND_DELAY_S, signal.raise_signal, [signal_number]).start()
        else:
            previous_hook(unraisable)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in TERMINATION_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.signal(number, raise_terminated))
            restore.callback(setattr, sys, "unraisablehook", previous_hook)
            sys.unraisablehook = retry_signal
        yield
