"""parallel.py COUNT: each of two threads makes and drops COUNT small objects.

From Python 3.14 on each runs an interpreter with a GIL of its own.
"""

import sys
import threading

WORK = f"""
import itertools
for unit in itertools.repeat(b"x", {int(sys.argv[1])}):
    unit * 400
"""


def work() -> None:
    if sys.version_info >= (3, 14):
        from concurrent import interpreters

        interpreter = interpreters.create()
        interpreter.exec(WORK)
        interpreter.close()
    else:
        exec(WORK, {})  # noqa: S102


threads = [threading.Thread(target=work) for _ in range(2)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
