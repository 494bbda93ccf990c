"""Many more busy lines than a thread has numbers for, in jobs that take each other's address.

Each of the lines 2 to 4001 of job.py makes 20 blocks of 3,001 bytes, 50 lines to a job. One line of
this file, which the program comes back to after each job, makes 1,600 larger ones. Then each
of the lines 1001 to 1200 makes one block of 2,001 bytes, in code that no compiler has made.
"""

from types import FunctionType

JOBS, LINES = 80, 50
BODY = "for _ in range(20):\n" + "    bytearray(3000)\n" * LINES

address = 0
for job in range(JOBS):
    tries = [compile("\n" * job * LINES + BODY, "job.py", "exec") for _ in range(8)]
    code = next((code for code in tries if id(code) == address), tries[0])
    address = id(code)
    del tries
    exec(code)  # noqa: S102
    del code
    for _ in range(20):
        bytes(3000)  # <module>


def twice() -> None:
    bytearray(2000)
    bytearray(2000)


for first in range(1000, 1200, 2):
    FunctionType(twice.__code__.replace(co_firstlineno=first), globals())()
