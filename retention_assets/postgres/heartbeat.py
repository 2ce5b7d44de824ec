"""Keeps long transactions from being ended as idle, for as long as this process runs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psycopg


class Heartbeats:
    """Most transactions end before their first beat is due, and those start no thread.

    Each of the others has its own, because a beat waits for any statement on its connection.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._lock = threading.Lock()
        self._unstarted: set[threading.Thread] = set()
        self._starting = False

    @contextmanager
    def beating(self, beat: Callable[[], object]) -> Iterator[None]:
        done = threading.Event()

        def keep_beating() -> None:
            with suppress(psycopg.Error):  # the owner meets the same fault by itself
                while not done.wait(self._interval):
                    beat()

        heart = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
        with self._lock:
            self._unstarted.add(heart)
            if not self._starting:
                threading.Thread(target=self._start_those_left, daemon=True).start()
                self._starting = True
        try:
            yield
        finally:
            done.set()
            with self._lock:
                self._unstarted.discard(heart)
            if heart.is_alive():
                heart.join()

    def _start_those_left(self) -> None:
        time.sleep(self._interval / 4)
        with self._lock:
            self._starting = False
            while self._unstarted:
                self._unstarted.pop().start()
