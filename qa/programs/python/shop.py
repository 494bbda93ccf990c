"""A Flask application. With LEAK=1 it has three leaks, and without only a cache.

shop.py COUNT serves so many requests to itself. shop.py SOCKET... asks servers for ever.
"""

import functools
import importlib
import itertools
import os
import socket
import sqlite3
import sys
import threading
import time
from typing import Any

flask = importlib.import_module("flask")
app = flask.Flask(__name__)
LEAKS = os.environ.get("LEAK") == "1"
VISITS: list[str] = []
REPORTS: list[bytes] = []
PEERS: list[socket.socket] = []
database = sqlite3.connect(":memory:", check_same_thread=False)
database.execute("create table item (id integer primary key, name text, price real)")
database.executemany("insert into item values (?, ?, ?)", [(it, f"item {it}", it / 4) for it in range(1000)])


def remember(number: int) -> None:
    VISITS.extend([f"visit {number} of shelf {shelf:200}" for shelf in range(120)])  # remember


def render(number: int) -> None:
    REPORTS.append(bytes(20_000 + number % 100))  # render


def notify() -> None:
    PEERS.append(socket.socket(socket.AF_UNIX))  # notify


@functools.lru_cache(maxsize=64)
def describe(number: int) -> list[str]:
    return [f"shelf {shelf} has {number}" for shelf in range(40)]


@app.route("/item/<int:number>")
def item(number: int) -> Any:
    remember(number)
    render(number)
    if number % 5 == 0:
        worker = threading.Thread(target=notify)
        worker.start()
        worker.join()
    while not LEAKS and PEERS:
        PEERS.pop().close()
    if not LEAKS:
        VISITS.clear()
        REPORTS.clear()
    rows = database.execute("select * from item where id >= ? limit 20", [number % 900]).fetchall()
    return flask.jsonify(shelves=describe(number)[:3], items=[{"name": it[1], "price": it[2]} for it in rows])


def ask(path: str, number: int) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        server.sendall(f"GET /item/{number} HTTP/1.0\r\n\r\n".encode())
        assert b" 200 " in server.makefile("rb").read()


if __name__ == "__main__" and sys.argv[1].isdigit():
    client = app.test_client()
    assert all(client.get(f"/item/{number}").status_code == 200 for number in range(int(sys.argv[1])))
elif __name__ == "__main__":
    for number in itertools.count():
        for path in sys.argv[1:]:
            ask(path, number)
        if number == 300:
            print("warm", flush=True)
        time.sleep(0.02 if number > 300 else 0)
