"""Threads that check their own results until the input ends, between "ready" and "right"."""

import hashlib
import json
import os
import sys
import threading
import zlib

is_over = threading.Event()


def work(seed: int) -> None:
    rows = [{"id": seed + n, "text": "x" * (n * 37 % 3000)} for n in range(200)]
    digest = hashlib.sha256(json.dumps(rows).encode()).digest()
    while not is_over.is_set():
        text = zlib.decompress(zlib.compress(json.dumps(rows).encode()))
        if hashlib.sha256(text).digest() != digest or json.loads(text) != rows:
            os.abort()


threads = [threading.Thread(target=work, args=(seed,)) for seed in range(3)]
for thread in threads:
    thread.start()
print("ready", flush=True)
sys.stdin.readline()
is_over.set()
for thread in threads:
    thread.join()
print("right")
