"""Shares work with other processes.

`multiprocessing` would run the calling program's main module again on macOS and Windows.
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

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_HELPERS = 2
_MOST_AHEAD = 6
_MOST_HELD_BYTES = 8 << 20
_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)


def serve() -> None:
    """A helper's life: a function, and then items until its input ends."""
    import gc

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)
    function, answer = pickle.load(sys.stdin.buffer), (True, b"")
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        item = pickle.load(sys.stdin.buffer)
        try:
            answer = True, pickle.dumps(function(item))
        except Exception:  # the caller meets it again, and deals with it
            answer = False, b""


class _Work(Generic[Item, Result]):
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items
        self.results: dict[int, Result] = {}
        self.answers: dict[int, bytes] = {}
        """The helpers' results, still pickled."""
        self.unclaimed = list(range(len(items)))[::-1]
        self.wanted = 0
        self.changed = threading.Condition()

    def may_claim(self) -> bool:
        """Whether this process should take the next item, and not wait for a helper's."""
        if not self.unclaimed:
            return False
        return self.unclaimed[-1] == self.wanted or len(self.results) < _MOST_AHEAD

    def has_wanted(self) -> bool:
        return self.wanted in self.results or self.wanted in self.answers

    def _has_room(self) -> bool:
        return sum(map(len, self.answers.values())) < _MOST_HELD_BYTES

    def feed(self, helper: "subprocess.Popen[bytes]", function: bytes) -> None:
        """Whatever a helper fails at is left for this process."""
        assert helper.stdin and helper.stdout
        number = None
        try:
            message = pickle.dumps(sys.path) + function
            while True:
                helper.stdin.write(message)
                helper.stdin.flush()
                is_done, result = pickle.load(helper.stdout)
                with self.changed:
                    if not is_done:
                        return
                    if number is not None:
                        self.answers[number], number = result, None
                    self.changed.notify_all()
                    self.changed.wait_for(lambda: self._has_room() or not self.unclaimed)
                    if not self.unclaimed:
                        return
                    number = self.unclaimed.pop()
                message = pickle.dumps(self.items[number])
        except (OSError, EOFError, ValueError, pickle.PickleError):
            return
        finally:
            with self.changed:
                if number is not None:
                    self.unclaimed[:] = sorted([*self.unclaimed, number], reverse=True)
                self.changed.notify_all()


def map_shared(
    here: Callable[[Item], Result], elsewhere: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result]:
    """The result for each item, in order. `elsewhere` does what `here` does, and can be pickled.

    The helpers begin at once, and work on while the caller does something else.
    """
    results = _shared(here, elsewhere, items)
    next(results)
    return results


def _shared(
    here: Callable[[Item], Result], elsewhere: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Any]:
    work = _Work[Item, Result](items)
    with ExitStack() as stack:
        for _ in range(0 if getattr(sys, "frozen", False) else _helpers()):
            with suppress(OSError, TypeError, AttributeError, pickle.PickleError):
                _start(stack, work, pickle.dumps(elsewhere))
        yield None  # from here on, closing the generator stops them
        for wanted in range(len(items)):
            while True:
                with work.changed:
                    work.wanted = wanted
                    work.changed.wait_for(lambda: work.has_wanted() or work.may_claim())
                    if work.has_wanted():
                        answer = work.answers.pop(wanted, None)
                        work.changed.notify_all()
                        break
                    number = work.unclaimed.pop()
                work.results[number] = here(items[number])
            yield pickle.loads(answer) if answer else work.results.pop(wanted)


def _helpers() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return min((len(usable(0)) if usable else os.cpu_count() or 1) - 1, _MOST_HELPERS)


def _start(stack: ExitStack, work: _Work[Any, Any], function: bytes) -> None:
    helper = subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", _START],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    thread = threading.Thread(target=work.feed, args=(helper, function), daemon=True)

    def stop() -> None:
        helper.kill()
        with work.changed:
            work.unclaimed.clear()
            work.changed.notify_all()
        thread.join()
        with suppress(OSError), helper:  # closes its pipes, and waits
            pass

    thread.start()
    stack.callback(stop)
