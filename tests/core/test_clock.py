import ctypes
import os
import signal
import subprocess
import sys
import time

from rollick.core import clock

PAUSED = """
import os, signal
from rollick.core import clock
began = clock.now()
os.kill(os.getpid(), signal.SIGSTOP)
print(clock.now() - began)
"""


def test_it_stands_still_while_the_process_is_suspended():
    child = subprocess.Popen([sys.executable, "-c", PAUSED], stdout=subprocess.PIPE)
    os.waitpid(child.pid, os.WUNTRACED)
    time.sleep(3)
    child.send_signal(signal.SIGCONT)
    assert float(child.communicate()[0]) < 2


def test_it_runs_on_while_native_code_holds_the_gil():
    began = clock.now()
    ctypes.PyDLL(None).sleep(3)
    time.sleep(0.1)
    assert clock.now() - began > 2
