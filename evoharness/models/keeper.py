"""`python keeper.py PARENT_PID COMMAND...` runs a command and ends its whole process group.

It does so when told to, when the command exits, and when the parent dies. A killed parent can
clean up nothing itself, and the kernel's parent-death signal would miss the server's workers.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

_GRACE_S = 5


def main(parent: int, command: list[str]) -> int:
    told: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: told.append(number))
    server = subprocess.Popen(command, process_group=0)
    while not told and os.getppid() == parent and server.poll() is None:
        time.sleep(0.05)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            server.wait(_GRACE_S)
        os.killpg(server.pid, signal.SIGKILL)
    status = server.wait()
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
