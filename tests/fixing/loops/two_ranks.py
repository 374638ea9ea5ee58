"""One of two ranks. Usage: two_ranks.py RANK FOLDER. Runs each program in the folder.

It prints, by name, whether the ranks agree on the weights and whether every weight has moved.
"""

import json
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def weights_of(scope):
    found = (each for name in "GD" for each in scope[name].parameters())
    return [(w.full_tensor() if hasattr(w, "full_tensor") else w).detach().clone() for w in found]


def outcome(text):
    setup, loop, rest = text.partition("\nfor ")
    scope = {}
    torch.manual_seed(0)
    exec(setup, scope)
    start = weights_of(scope)
    torch.manual_seed(1 + dist.get_rank())
    exec(loop + rest, scope)
    end = weights_of(scope)
    own = torch.cat([each.flatten() for each in end])
    both = [own.clone(), own.clone()]
    dist.all_gather(both, own)
    moved = not any(a.equal(b) for a, b in zip(start, end, strict=True))
    return "drifts" if not both[0].equal(both[1]) else "agrees" if moved else "stands still"


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    print(
        json.dumps({path.stem: outcome(path.read_text()) for path in sorted(folder.glob("*.py"))})
    )
    dist.destroy_process_group()
