"""habits.py CASE: what Python programs do that could mislead or harm a reader of their frames."""

import ctypes
import importlib
import os
import socket
import sys
import threading
import time
import tracemalloc

LIBC = ctypes.CDLL(None)
KEPT: list[object] = []


def lose() -> int:
    LIBC.valloc(100)  # lose
    return 0


def order() -> None:
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    LIBC.qsort((ctypes.c_int * 2)(), 2, 4, compare(lambda *_: lose()))


def resources() -> None:
    socket.socket().detach()  # resources
    lose()


def objects() -> None:
    KEPT.extend([None] * 5000)
    for index in range(int(sys.argv[2])):
        KEPT[index] = bytes(400)  # objects
    # Looking up an attribute can free a name that the types' cache held.
    write, count, end = os.write, sys.getallocatedblocks, os._exit
    write(1, b"%d" % count())
    end(0)


def traced() -> None:
    tracemalloc.start()
    KEPT.extend(bytes(400) for _ in range(1000))
    print(tracemalloc.get_traced_memory()[0] // 100_000)
    tracemalloc.stop()


def daemons() -> None:
    """They are in C code that allocates, with no GIL, while the interpreter is finalized."""

    def work(depth: int) -> None:
        work(depth - 1) if depth else ctypes.CDLL(sys.argv[2]).churn()

    for _ in range(3):
        threading.Thread(target=work, args=[200], daemon=True).start()
    time.sleep(0.05)


def greenlets() -> None:
    greenlet = importlib.import_module("greenlet")

    def work(depth: int) -> int:
        for _ in range(50):
            sorted([1], key=lambda _: work(depth - 1) if depth > 50 else main.switch(bytes(999)) or 0)
            if depth > 50:
                return 0
        return lose()

    main = greenlet.getcurrent()
    running = [greenlet.greenlet(work) for _ in range(20)]
    while running := [it for it in running if not it.dead]:
        for index, it in enumerate(running):
            it.switch(50 + index)


def subinterpreters() -> None:
    module = importlib.import_module("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    for index in range(6):
        other = module.create()
        module.run_string(other, "\n" * index + "import posix; posix.dup(0)")
        module.destroy(other)
    lose()


def plugins() -> None:
    for name in ["one", "two"] * 2:
        plugin = ctypes.CDLL(f"./{name}.so")
        plugin[name]()
        LIBC.dlclose(ctypes.c_void_p(plugin._handle))


def inherit() -> None:
    os.dup(0)  # inherit


def forks() -> None:
    lose()
    inherit()
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        socket.socket().detach()  # forks
        os._exit(0)


def snippets() -> None:
    """More functions come and go than the agent can name at one time, and then a new one leaks."""
    for index in range(4000):
        text = "def a(): b()\ndef b(): c()\ndef c(): os.close(os.dup(0))\na()"
        exec(compile(text, f"<{index}>", "exec"), {"os": os})  # noqa: S102
    socket.socket().detach()  # snippets


globals()[sys.argv[1]]()
