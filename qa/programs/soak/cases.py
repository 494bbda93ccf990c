"""cases.py MODULE FILE: runs a module of CPython's tests, and writes each case's result to FILE.

regrtest's own list of results, its XML, is empty for test_socket.
"""

import importlib
import sys
import unittest


class Result(unittest.TestResult):
    """Appends to the file after each case, so that a crash keeps the earlier ones."""

    def counts(self) -> list[int]:
        return [len(self.errors), len(self.failures), len(self.skipped)]

    def startTest(self, test: unittest.TestCase) -> None:
        self.before = self.counts()
        super().startTest(test)

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        kinds = zip(["error", "failed", "skipped"], self.before, self.counts(), strict=True)
        result = next((kind for kind, before, after in kinds if after > before), "passed")
        with open(RESULTS, "a", encoding="utf-8") as file:
            print(test.id(), result, file=file)


MODULE, RESULTS = sys.argv[1:]
# The default is every resource, the network among them.
vars(importlib.import_module("test.support"))["use_resources"] = []
tests = unittest.defaultTestLoader.loadTestsFromName(f"test.{MODULE}")
outcome = Result()
tests.run(outcome)
for case, traceback in outcome.errors + outcome.failures:
    print(case, traceback, sep="\n")
sys.exit(not outcome.wasSuccessful())
