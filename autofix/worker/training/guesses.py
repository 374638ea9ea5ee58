"""Every guess from a name that the loop harness makes, and the sizes that it works with."""

from __future__ import annotations

import re

LEARNING_RATE = 0.01
# A loop ends once one optimizer has stepped in this many of its iterations.
ROUNDS, OUTER_ROUNDS = 3, 2
# With stubs, no loop over numbers and no `while` goes further than this.
MAX_ITERATIONS = 4
# In statements: a run that is cut to one epoch, and one that is given up.
LONG_RUN, MAX_STATEMENTS = 4_000, 60_000
# With stubs, a loop without gradients or updates ends after a round of more statements than this.
LONG_EVALUATION = 200
# With stubs, how many statements without an update may follow the end of a training loop.
AFTER_TRAINING = 500
# A script with more weights than this runs with stubs.
MAX_REAL_WEIGHTS = 1_500_000
# Of the budget: what the user's real networks may take before stubs take over.
REAL_SHARE = 0.4
MAX_EXTRA_PLANS = 6
MAX_GUESSED_ENTRIES = 3

# The only modules that are imported, besides torch and the project's own. They compute, and touch
# nothing outside the process.
PURE_MODULES = frozenset(
    "__future__ abc argparse bisect collections contextlib copy dataclasses enum functools "
    "itertools math numbers operator random re statistics string types typing warnings".split()
)
# Imported as well while the real networks run.
ARRAY_MODULES = frozenset({"numpy", "einops"})
# The parts of torch that need a device, a file or another process.
EXTERNAL_TORCH = re.compile(
    r"torch\.(hub|onnx|distributed|multiprocessing|profiler|serialization|utils\.(tensorboard|"
    r"model_zoo|cpp_extension))\b"
)
TRAINING_CALLS = frozenset({"backward", "manual_backward", "step"})
SKIPPED_CALLS = frozenset(
    "print set_detect_anomaly set_num_threads set_default_device set_default_tensor_type "
    "use_deterministic_algorithms".split()
)
# Calls that spread a model over many ranks: torch's, Accelerate's and Fabric's.
REPLICATES = re.compile(
    r"\w*DistributedDataParallel|DDP|replicate|prepare(_model)?|setup(_module)?"
)
SHARDS = re.compile(r"fully_shard|FullyShardedDataParallel|FSDP")
PROGRESS_BARS = frozenset({"tqdm", "trange", "tqdm_notebook", "track", "progress_bar"})
# Methods that hand back the same values.
CASTS = frozenset(
    "to cuda cpu float double half bfloat16 type type_as contiguous pin_memory train eval".split()
)
# Functions that take a size, and the function that makes a stub of the same kind.
SIZED = {"zeros": "zeros", "ones": "ones", "empty": "zeros", "rand": "rand", "randn": "randn"}
# Calls whose effects show in the record, or do not bear on training.
RECORDED_EFFECTS = re.compile(
    r"backward|manual_backward|zero_grad|requires_grad_|detach_|retain_grad|append|extend|"
    r"(un)?toggle_optimizer|seed|manual_seed|set_detect_anomaly|print|unscale_|\w*[^\W_]_$"
)
BATCH = re.compile(r"(\w+_)?(batch|data|sample|inputs?|x|y)")
