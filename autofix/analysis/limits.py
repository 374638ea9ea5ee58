"""Every numeric limit on the analysis."""

# --- Work for one entry point

# Statements and calls that it may run, plus an allowance for each of its own statements.
BUDGET = 20_000
BUDGET_PER_STATEMENT = 100
# The same for a run that follows every call, where one that skips some can stand in.
OPTIONAL_BUDGET = 4000
# Nested calls.
MAX_DEPTH = 40
# Python frames, enough for `MAX_DEPTH` calls within nested expressions.
RECURSION_LIMIT = 6000
# Calls of one function after which summaries are made. See python/summaries.py.
PLAIN_ENTRIES = 24
# Attributes and items that a signature looks at.
MAX_SIGNATURE = 200
# Work for a function that never touches the graph, such as a training loop's evaluation.
MAX_INERT_WORK = 1000
# Nested calls of one function. One that is given nothing new counts twice.
MAX_RECURSION = 3
# Models and `Sequential`s that are run although no resolved code calls them.
MAX_UNCALLED_MODELS = 4
MAX_UNCALLED = 8
# Layers and instances that `modules()` and `apply()` hand out.
MAX_VISITED_MODULES = 6
MAX_VISITED_INSTANCES = 24

# --- Callers

# Runs of an entry point with more of its calls followed.
MAX_RERUNS = 4
# Steps from a file to the files that call it, in each of the turns of driver/calling_files.py.
CALLER_ROUNDS = 6
# Bytes from which a file that trains has the last turn.
LONG_FILE = 100_000
# Files that use one name: those that train first, then the nearest.
MAX_CALLING_FILES = 64
# Functions of a file that build one class, and differ in more than numbers.
MAX_BUILDERS = 8

# --- Config files

MAX_CONFIG_BYTES = 200_000
MAX_CONFIG_VALUES = 5000
MAX_CONFIG_DEPTH = 12

# --- Loops and containers

# Iterations of a loop of unknown length. Two show a write meeting the previous one's save.
SAMPLE = 2
# A `range` up to this long runs in full.
MAX_EXACT_RANGE = 5
# Iterations over a known sequence of plain data.
MAX_ROUNDS = 200
# Items of plain data in a display, a comprehension or a generator.
MAX_ELEMENTS = 64
# Copies in `[x] * n`, and items after joining lists.
MAX_REPEAT = 8
MAX_ITEMS = 256

# --- Branches

# Options that one path may set away from their defaults.
MAX_UNUSUAL = 1
# Values that a variable may have after branches merge.
MAX_ALTERNATIVES = 5
# Tests in a path condition.
MAX_PATH_CONDITION = 24
# Clauses in the condition of a warning, and characters of a test that it quotes.
MAX_CLAUSES = 3
MAX_QUOTED = 50

# --- Autograd

# Saves and writes that are tracked for one storage.
MAX_LIVE_SAVES = 48
# Saves that a hazard lists.
MAX_SAVES = 12
# Views that a tensor remembers, to show how it is an alias.
MAX_VIA = 3

# --- Training loops

# Attributes and items between a variable and the state that it holds.
MAX_STATE_DEPTH = 8
# Runs of one updating statement after which the variables are noted.
MAX_SNAPSHOTS = 8
# Stale tensors that a finding names.
MAX_STALE = 3

# --- Memory

# Characters of source whose syntax trees are kept. Below the first, none is freed.
KEPT_TEXT, MAX_LOADED_TEXT = 6_000_000, 8_000_000
# Files that are analysed before a finished one is freed, as they may import it.
NEIGHBOURS = 8
