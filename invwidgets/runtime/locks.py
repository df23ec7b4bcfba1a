"""Keeps threads from calling one of the user's models or functions at the same time."""

from __future__ import annotations

import threading
from weakref import WeakValueDictionary

_locks: WeakValueDictionary[int, threading.RLock] = WeakValueDictionary()
_registering = threading.Lock()


def lock_for(function: object) -> threading.RLock:
    """The lock to hold while calling `function`. All who use it at one time get the same lock.

    One widget works on one thread. But a function cannot be copied, so two widgets, or a widget
    and a running cell, may share it.
    """
    # Each mention of a method makes a new object, so its owner stands for it.
    owner = getattr(function, "__self__", function)
    with _registering:
        return _locks.setdefault(id(owner), threading.RLock())
