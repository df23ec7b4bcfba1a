"""Finds or starts a Dask cluster, and keeps its workers busy."""

from __future__ import annotations

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster

from invwidgets.runtime.limits import core_limit, memory_limit

_BYTES_OF_A_WORKER = 10**9
_POLL_SECONDS = 1


@contextmanager
def connected(client: Any, workers: int | None, tasks: int) -> Iterator[Client]:
    """The user's `client`, which stays open; one for an address; or one for new local workers."""
    if isinstance(client, Client):
        yield client
    elif client is not None:
        with Client(client, set_as_default=False) as ours:
            yield ours
    else:
        cores = max(1, int(min(CPU_COUNT, core_limit())))
        count = min(tasks, workers or max(1, min(cores, memory_limit() // _BYTES_OF_A_WORKER)))
        with _local(count, max(1, cores // count)) as ours:
            yield ours


@contextmanager
def _local(workers: int, cores_each: int) -> Iterator[Client]:
    with ExitStack() as stack:
        # Dask writes its workers' variables into our environment too.
        stack.callback(_restore, os.environ, dict(os.environ))
        # A new process would run the user's script again, unless it cannot tell which that is.
        main = vars(sys.modules["__main__"])
        known = {key: value for key, value in main.items() if key in ("__file__", "__spec__")}
        stack.callback(lambda: main.update(known))
        main.pop("__file__", None)
        main["__spec__"] = None
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=None,  # An analysis checks its own, and says what to do.
            silence_logs=logging.CRITICAL,
        )
        client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        client.run(_use_cores, cores_each)
        yield client


def _restore(variables: Any, before: dict[str, str]) -> None:
    for name in set(variables) - set(before):
        del variables[name]
    variables.update(before)


def _use_cores(count: int) -> None:
    import torch

    torch.set_num_threads(count)


def completed(
    client: Client,
    function: Callable[[Any, Any, str], Any],
    tasks: dict[str, Any],
    shared: Any,
    key: str,
) -> Generator[tuple[str, Any], None, None]:
    """Each key of `tasks` with `function(task, shared, key)`, or with the exception instead.

    A task stays published on the scheduler until its answer has been taken. So if this process is
    killed, the next one finds the task running or done, and does not start it again.
    """
    common = _submitted(client, key, _same, shared)
    published = set(client.list_datasets())
    waiting = sorted(tasks, key=lambda name: name not in published)[::-1]
    running: dict[Future[Any], str] = {}
    ended = threading.Event()
    try:
        while waiting or running:
            # Few at a time, so that the scheduler never holds all models at once.
            room = max(1, sum(client.nthreads().values()))
            while waiting and len(running) < room:
                name = waiting.pop()
                future = _submitted(client, name, function, tasks[name], common, key)
                client.publish_dataset(future, name=name, override=True)
                future.add_done_callback(lambda _: ended.set())
                running[future] = name
            ended.wait(_POLL_SECONDS)
            ended.clear()
            for future in [each for each in running if each.status in ("finished", "error")]:
                yield running[future], future.exception() or future.result()
                client.unpublish_dataset(running.pop(future))
            if any(future.cancelled() for future in running):
                raise ConnectionError(
                    "The Dask scheduler dropped the survey's work. What was finished is kept: "
                    "run the survey again to go on."
                )
    finally:
        for name in running.values() if client.status == "running" else ():
            with suppress(Exception):  # The scheduler may be gone.
                client.unpublish_dataset(name)


def _submitted(
    client: Client, key: str, function: Callable[..., Any], *arguments: Any
) -> Future[Any]:
    # Scattered data would be lost with its worker, so models and images travel in the task.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *arguments, key=key)


def _same(value: Any) -> Any:
    return value
