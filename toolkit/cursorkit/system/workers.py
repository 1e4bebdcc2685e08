"""Shares work with helper processes.

It avoids `multiprocessing`, which would run the calling program's main module again on macOS and
Windows.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Generic, TypeVar

from cursorkit.system.host import python_program

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_HELPERS = 2
_MAX_RESULTS_AHEAD = 6
_MAX_HELD_BYTES = 8 << 20
_HELPER_SCRIPT = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)


def serve() -> None:
    """Runs a helper process: reads a pickled function, then applies it to items until input ends.

    Each answer on stdout is a success flag and the pickled result. The first answer is empty, and
    only says that the helper is ready.
    """
    import gc

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)
    function = pickle.load(sys.stdin.buffer)
    answer = True, b""
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        item = pickle.load(sys.stdin.buffer)
        try:
            answer = True, pickle.dumps(function(item))
        except Exception:  # the main process repeats the item, and handles the error
            answer = False, b""


class _WorkQueue(Generic[Item, Result]):
    """Tracks which items are unclaimed and which have results, for this process and its helpers."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.results: dict[int, Result] = {}
        """This process's results, by the index of their item."""
        self.answers: dict[int, bytes] = {}
        """The helpers' results, still pickled, by the index of their item."""
        self.unclaimed = list(range(len(items)))[::-1]
        """The indexes of the items that nobody has taken, with the next one last."""
        self.wanted = 0
        """The index of the item whose result the caller needs next."""
        self.changed = threading.Condition()

    def may_claim(self) -> bool:
        """Returns True if this process should take the next item rather than wait for a helper."""
        if not self.unclaimed:
            return False
        return self.unclaimed[-1] == self.wanted or len(self.results) < _MAX_RESULTS_AHEAD

    def has_wanted_result(self) -> bool:
        """Returns True if the result that the caller needs next is ready."""
        return self.wanted in self.results or self.wanted in self.answers

    def _has_room(self) -> bool:
        """Returns True if the helpers' unread results are small enough for them to go on."""
        return sum(map(len, self.answers.values())) < _MAX_HELD_BYTES

    def feed(self, helper: "subprocess.Popen[bytes]", pickled_function: bytes) -> None:
        """Sends items to one helper and collects its results, until none are left or it fails.

        It runs in a thread of its own. An item that the helper fails at is put back for this
        process.
        """
        assert helper.stdin and helper.stdout
        index = None
        try:
            message = pickle.dumps(sys.path) + pickled_function
            while True:
                helper.stdin.write(message)
                helper.stdin.flush()
                has_succeeded, result = pickle.load(helper.stdout)
                with self.changed:
                    if not has_succeeded:
                        return
                    if index is not None:
                        self.answers[index] = result
                        index = None
                    self.changed.notify_all()
                    self.changed.wait_for(lambda: self._has_room() or not self.unclaimed)
                    if not self.unclaimed:
                        return
                    index = self.unclaimed.pop()
                message = pickle.dumps(self.items[index])
        except (OSError, EOFError, ValueError, pickle.PickleError):
            return
        finally:
            with self.changed:
                if index is not None:
                    self.unclaimed[:] = sorted([*self.unclaimed, index], reverse=True)
                self.changed.notify_all()


def map_shared(
    here: Callable[[Item], Result], elsewhere: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result]:
    """Returns a generator of each item's result, in order, computed here and in helper processes.

    `here` runs in this process. `elsewhere` does the same work in a helper, and must be picklable.
    The helpers begin at once, and keep working while the caller does something else.
    """
    results = _generate_results(here, elsewhere, items)
    next(results)
    return results


def _generate_results(
    here: Callable[[Item], Result], elsewhere: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Any]:
    """Starts the helpers and yields None, and then yields the result for each item in order."""
    queue = _WorkQueue[Item, Result](items)
    with ExitStack() as stack:
        helper_count = 0 if getattr(sys, "frozen", False) else _helpers()
        for _ in range(helper_count):
            with suppress(OSError, TypeError, AttributeError, pickle.PickleError):
                _start_helper(stack, queue, pickle.dumps(elsewhere))
        yield None  # from here on, closing the generator stops the helpers
        for wanted in range(len(items)):
            while True:
                with queue.changed:
                    queue.wanted = wanted
                    queue.changed.wait_for(lambda: queue.has_wanted_result() or queue.may_claim())
                    if queue.has_wanted_result():
                        answer = queue.answers.pop(wanted, None)
                        queue.changed.notify_all()
                        break
                    index = queue.unclaimed.pop()
                queue.results[index] = here(items[index])
            yield pickle.loads(answer) if answer else queue.results.pop(wanted)


def _helpers() -> int:
    """Returns how many helper processes to start: one per spare CPU, up to a limit."""
    get_affinity = getattr(os, "sched_getaffinity", None)
    cpu_count = len(get_affinity(0)) if get_affinity else (os.cpu_count() or 1)
    return min(cpu_count - 1, _MAX_HELPERS)


def _start_helper(stack: ExitStack, queue: _WorkQueue[Any, Any], pickled_function: bytes) -> None:
    """Starts one helper process and the thread that feeds it. Closing `stack` stops both."""
    helper = subprocess.Popen(
        [python_program(), "-S", "-P", "-c", _HELPER_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    thread = threading.Thread(target=queue.feed, args=(helper, pickled_function), daemon=True)

    def stop() -> None:
        """Kills the helper, and waits for it and its feeding thread to end."""
        helper.kill()
        with queue.changed:
            queue.unclaimed.clear()
            queue.changed.notify_all()
        thread.join()
        with suppress(OSError), helper:  # closes its pipes, and waits
            pass

    thread.start()
    stack.callback(stop)
