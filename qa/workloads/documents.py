"""An interpreter that allocates all the time.

PYTHONMALLOC=malloc python3 documents.py ROUNDS
"""

import json
import sys


def round_trip(size: int) -> int:
    """Builds documents, passes them through JSON and counts the words that return."""
    documents = [
        {"serial": n, "title": f"page {n}", "words": [f"w{n % 13}", f"w{n % 17}"]}
        for n in range(size)
    ]
    return sum(len(document["words"]) for document in json.loads(json.dumps(documents)))


print(sum(round_trip(20_000) for _ in range(int(sys.argv[1]))))
