"""Takes POSIX-only parts of the standard library away from every Python process that has this folder on its path."""

import os
import select
import signal
import sys

sys.modules["fcntl"] = None
for module, name in [(os, "pwrite"), (os, "killpg"), (signal, "setitimer"), (signal, "SIGHUP"), (select, "poll")]:
    vars(module).pop(name, None)
