"""Python imports this in every subprocess of the tests. Collecting torch's objects takes a third of a short one."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
