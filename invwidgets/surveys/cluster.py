"""Finds or starts a Dask cluster, and keeps its workers busy."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, Future, LocalCluster
from distributed.deploy.cluster import Cluster

from invwidgets.runtime.limits import core_limit, memory_limit

_BYTES_OF_A_WORKER = 10**9
_POLL_SECONDS = 1


@contextmanager
def connected(client: Any, workers: int | None, tasks: int) -> Iterator[Client]:
    """A Dask client: the user's, which stays open; one for an address; or one for new workers."""
    if isinstance(client, Client):
        yield client
    elif client is not None:
        with Client(client, set_as_default=False) as new_client:
            yield new_client
    else:
        cores = max(1, int(min(CPU_COUNT, core_limit())))
        count = min(tasks, workers or max(1, min(cores, memory_limit() // _BYTES_OF_A_WORKER)))
        with _local_client(count, max(1, cores // count)) as new_client:
            yield new_client


class _PatientCluster(LocalCluster):
    """Waits for a crashed worker to restart, however long that takes.

    Dask's own gives it up after 15 s. If it was the last one, the survey would then never end.
    """

    _update_worker_status = Cluster._update_worker_status


@contextmanager
def _local_client(workers: int, cores_each: int) -> Iterator[Client]:
    """A client of new worker processes on this machine."""
    with ExitStack() as stack:
        # Dask writes its workers' variables into our environment too.
        stack.callback(_restore, os.environ, dict(os.environ))
        # A new process would run the user's script again, unless it cannot tell which that is.
        main = vars(sys.modules["__main__"])
        script = {key: value for key, value in main.items() if key in ("__file__", "__spec__")}
        stack.callback(lambda: main.update(script))
        main.pop("__file__", None)
        main["__spec__"] = None
        with _interrupts_blocked():
            cluster = _PatientCluster(
                n_workers=0,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=None,  # An analysis checks its own, and says what to do.
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        cluster.scale(workers)
        # This waits for them, and raises if one cannot start. If Ctrl-C cancelled their start, the
        # cluster could not close.
        cluster.sync(lambda: asyncio.shield(cluster._correct_state()))
        client.wait_for_workers(workers)
        client.run(_use_cores, cores_each)
        yield client


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """Threads that start in this context, and the processes that they start, never get Ctrl-C.

    A terminal sends it to the workers too, and each would print a traceback. This process stops
    them instead.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _restore(variables: Any, before: dict[str, str]) -> None:
    for name in set(variables) - set(before):
        del variables[name]
    variables.update(before)


def _use_cores(count: int) -> None:
    import torch

    torch.set_num_threads(count)


def completed(
    client: Client,
    function: Callable[[Any, Any], Any],
    tasks: dict[str, Any],
    shared: Any,
    anew: set[str],
) -> Generator[tuple[str, Any], None, None]:
    """Run `function(task, shared)` for each of `tasks`, which are given by label.

    As each ends, this yields its label, and its value or exception.
    A task stays published on the scheduler until its answer has been used. So if this process is
    killed, the next one finds it running or done, and takes it over in place of starting it again,
    unless its label is among those to be run `anew`.
    """
    shared_future = _submit(client, "shared", _identity, shared)
    published = set(client.list_datasets()) - anew
    waiting = sorted(tasks, key=lambda label: label not in published)[::-1]
    running: dict[Future[Any], str] = {}
    ended = threading.Event()
    try:
        while waiting or running:
            # Few at a time, so that the scheduler never holds all models at once.
            room = max(1, sum(client.nthreads().values()))
            while waiting and len(running) < room:
                label = waiting.pop()
                future = client.get_dataset(label, None) if label in published else None
                if future is None:
                    future = _submit(client, label, function, tasks[label], shared_future)
                    client.publish_dataset(future, name=label, override=True)
                future.add_done_callback(lambda _: ended.set())
                running[future] = label
            ended.wait(_POLL_SECONDS)
            ended.clear()
            for future in [each for each in running if each.status in ("finished", "error")]:
                label = running[future]
                yield label, future.exception() or future.result()
                client.unpublish_dataset(running.pop(future))
            if any(future.cancelled() for future in running):
                raise ConnectionError(
                    "The Dask scheduler dropped the survey's work. What was finished is kept: "
                    "run the survey again to go on."
                )
    finally:
        for label in running.values() if client.status == "running" else ():
            with suppress(Exception):  # The scheduler may be gone.
                client.unpublish_dataset(label)


def _submit(
    client: Client, label: str, function: Callable[..., Any], *arguments: Any
) -> Future[Any]:
    # Scattered data would be lost with its worker, so models and images travel in the task.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # Given a key that it has seen, the scheduler might answer with the old result.
        return client.submit(function, *arguments, key=f"{label}-{uuid.uuid4().hex}")


def _identity(value: Any) -> Any:
    return value
