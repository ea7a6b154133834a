"""Ctrl-C and SIGTERM, put off until training can save."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from metalearn_jax.devices import largest_of_all


class Interrupted(KeyboardInterrupt):
    """Training stopped for a signal, after it saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_signals(save: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Yields a function to call at safe points, which saves and raises if a signal has come.

    A signal to any process stops them all. A second Ctrl-C does not wait.
    """
    received = 0

    def note(number: int, _: Any) -> None:
        nonlocal received
        if received == number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    def stop_if_asked() -> None:
        if number := int(largest_of_all(received)):
            save()
            largest_of_all(0)  # No process leaves while another still saves.
            raise Interrupted(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield stop_if_asked
        stop_if_asked()
