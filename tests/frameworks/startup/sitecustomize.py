"""Python runs this before each of the frameworks' programs. Collecting garbage is a third of torch's start and exit."""

import atexit
import gc

gc.set_threshold(500_000)
atexit.register(gc.freeze)
