"""Run a command, and write its seconds and peak kilobytes to the file named first.

A child's peak starts from its parent's memory, so this small process stands between them.
"""

import os
import sys
import time

started_s = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
elapsed_s = time.perf_counter() - started_s
os.write(os.open(sys.argv[1], os.O_WRONLY), f"{elapsed_s} {usage.ru_maxrss}".encode())
sys.exit(os.waitstatus_to_exitcode(status))
