"""For the programs that tests start, which spend a third of their time on collecting torch."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
