"""Learns from the system which paths have changed, watching only the folders that matter."""

import errno
import os
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

LOST = ""  # Stands for a path when events were dropped.
_QUIET_SECONDS = 0.1
_BURST_SECONDS = 0.7
_MOST_WATCHES = 2000  # Each has a thread.
_WANTED: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileDeletedEvent, events.FileMovedEvent),
    *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent, events.EventsLostEvent),
]


def cover(folders: Iterable[str], avoided: Iterable[str]) -> dict[str, bool]:
    """The fewest watches that see `folders` and nothing in `avoided`, each with whether it is recursive."""
    wanted, mixed = set(folders), set()
    for path in avoided:
        while (parent := os.path.dirname(path)) not in mixed and parent != path:
            mixed.add(path := parent)
    whole = wanted - mixed
    return {folder: folder in whole for folder in wanted if os.path.dirname(folder) not in whole}


class Events(events.FileSystemEventHandler):
    def __init__(self) -> None:
        self._observer = Observer()
        self._watches: dict[tuple[str, bool], ObservedWatch] = {}
        self._paths: set[str] = set()
        self._lock = threading.Lock()
        self._arrived = threading.Event()
        self._observer.start()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = [LOST] if isinstance(event, events.EventsLostEvent) else filter(None, (event.src_path, event.dest_path))
        with self._lock:
            self._paths.update(map(os.fsdecode, paths))
        self._arrived.set()

    def watch(self, plan: Mapping[str, bool], renewed: Iterable[str] = ()) -> list[str]:
        """Returns the folders that were not watched before. Raises OSError at the system's limit."""
        if len(plan) > _MOST_WATCHES:
            raise OSError(errno.ENOSPC, "too many folders")
        again = set(renewed)
        for key in [key for key in self._watches if plan.get(key[0]) != key[1] or key[0] in again]:
            with suppress(KeyError):  # It ended with its folder.
                self._observer.unschedule(self._watches.pop(key))
        new = [key for key in plan.items() if key not in self._watches]
        for key in new:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self._watches[key] = self._observer.schedule(self, key[0], recursive=key[1], event_filter=_WANTED)
        return [folder for folder, _ in new]

    def take(self, timeout: float) -> set[str]:
        """The changed paths, once a burst has ended or has gone on for long enough."""
        if self._arrived.wait(timeout):
            deadline = time.monotonic() + _BURST_SECONDS
            self._arrived.clear()
            while self._arrived.wait(_QUIET_SECONDS) and time.monotonic() < deadline:
                self._arrived.clear()
        with self._lock:
            paths, self._paths = self._paths, set()
        return paths

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
