"""stacks.py SEED COUNT: calls valloc and eventfd through COUNT random chains of calls, each many times.

It prints as JSON how often it did so at each stack, as the traceback module gives that.
"""

import asyncio
import collections
import contextlib
import ctypes
import json
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any

Next = Callable[[], Any]
LIBC = ctypes.CDLL(None)
COMPARE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
SEEN: collections.Counter[str] = collections.Counter()


def leaf() -> None:
    stack, *_ = list(traceback.walk_stack(sys._getframe())), LIBC.valloc(1), LIBC.close(LIBC.eventfd(0, 0))
    line = stack[0][1]
    frames = [[frame.f_code.co_filename, number or line, frame.f_code.co_name] for frame, number in stack]
    SEEN[json.dumps(frames)] += 1


def plain(then: Next) -> None:
    then()


def other_line(then: Next) -> None:
    for turn in range(2):
        if turn:
            then()
        else:
            then()


def spread(then: Next) -> None:
    max(
        1,
        2,
        then() or 3,
    )


def comprehension(then: Next) -> None:
    _ = [then() for _ in range(1)]


def generator(then: Next) -> None:
    def inner() -> Iterator[None]:
        yield None
        yield then()

    def outer() -> Iterator[None]:
        yield from inner()

    list(outer())


def thrown(then: Next) -> None:
    def inner() -> Generator[None, None, None]:
        try:
            yield
        except KeyError:
            then()
            yield

    def outer() -> Generator[None, None, None]:
        yield from inner()

    running = outer()
    next(running)
    running.throw(KeyError())


def coroutine(then: Next) -> None:
    async def inner() -> None:
        await asyncio.sleep(0)
        then()

    async def outer() -> None:
        await inner()

    running = outer()
    with contextlib.suppress(StopIteration):
        running.send(None)
        running.send(None)


def builtin(then: Next) -> None:
    sorted([1], key=lambda _: then() or 0)


def foreign(then: Next) -> None:
    LIBC.qsort((ctypes.c_int * 2)(), 2, 4, COMPARE(lambda *_: then() or 0))


class Größe:
    def __init__(self, then: Next) -> None:
        self.then = then
        self.measure()

    def measure(self) -> None:
        self.then()


def thread(then: Next) -> None:
    worker = threading.Thread(target=then)
    worker.start()
    worker.join()


def snippet(then: Next) -> None:
    """Each is freed at once, so the next has its address, and another file or line."""
    file = RANDOM.choice(["<a>", "<b>", "/日本/😀.py"])
    exec(compile("x = 1" + "\n" * RANDOM.choice([1, 7, 9, 300]) + "then()", file, "exec"), {"then": then})  # noqa: S102


def deep(then: Next, depth: int = 600) -> None:
    deep(then, depth - 1) if depth else then()


def chain(links: list[Callable[[Next], Any]]) -> Next:
    return (lambda: links[0](chain(links[1:])) and None) if links else leaf


LINKS: list[Callable[[Next], Any]] = [
    *(plain, other_line, spread, comprehension, generator, thrown),
    *(coroutine, builtin, foreign, Größe, thread, snippet),
]
RANDOM = random.Random(int(sys.argv[1]))
CHAINS = [chain(RANDOM.choices(LINKS, k=RANDOM.randint(0, 5))) for _ in range(int(sys.argv[2]))]
for _ in range(30 * len(CHAINS)):
    RANDOM.choice(CHAINS)()
deep(leaf)
print(json.dumps([[json.loads(stack), count] for stack, count in SEEN.items()]), flush=True)
os._exit(0)
