"""One thread compiles a job, and another runs it. Job N calls valloc at line N of one file.

Each job is compiled until it has the address of the one before. The worker allocates nothing else.
"""

import ctypes
import threading
from types import CodeType

JOBS = 20
NAMES = {"valloc": ctypes.CDLL(None).valloc}
waiting: list[CodeType] = []
ready, done = threading.Lock(), threading.Lock()


def work() -> None:
    for _ in range(JOBS):
        ready.acquire()
        exec(waiting[0], NAMES)  # noqa: S102
        done.release()


ready.acquire()
done.acquire()
worker = threading.Thread(target=work)
worker.start()
address = 0
for line in range(JOBS):
    tries = [compile("\n" * line + "valloc(1)", "job.py", "exec") for _ in range(50)]
    waiting.append(next((code for code in tries if id(code) == address), tries[0]))
    address = id(waiting[0])
    del tries
    ready.release()
    done.acquire()
    waiting.clear()
worker.join()
