"""Breaks one function in every process that imports it. See `helpers.with_fault`."""

import os
import signal
import sys
import time
from functools import reduce
from importlib.machinery import PathFinder

TARGET, FAULT = os.environ["FAULTY"].split()


def broken(function):
    def call(*args, **kwargs):
        if FAULT == "raise":
            raise ZeroDivisionError("a planted fault")
        if FAULT == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(float(FAULT))
        return function(*args, **kwargs)

    return call


class Breaker:
    def find_spec(self, name, path, target=None):
        module_name, _, attribute = TARGET.partition(":")
        if name != module_name:
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_break(module):
            run(module)
            *owners, last = attribute.split(".")
            owner = reduce(getattr, owners, module)
            setattr(owner, last, broken(getattr(owner, last)))

        spec.loader.exec_module = run_and_break
        return spec


sys.meta_path.insert(0, Breaker())
