"""Loops drawn at random, with every repair that is offered held against real training."""

import random

import pytest
from loop_runs import PRELUDE, assert_sound, findings_in, is_broken, repairs_of

LOOPS_PER_SEED = 10


def draw_loop(rng):
    """Two or three networks in a chain, each with a loss of its own, updated in any order."""
    names = "abc"[: rng.choice((2, 3))]
    setup = [f"{n} = mlp(3, 3)" for n in names]
    setup += [f"opt_{n} = torch.optim.SGD({n}.parameters(), lr=0.2)" for n in names]
    forward, outputs = [], ["x"]
    for name in names:
        source = rng.choice(outputs[-2:]) + rng.choice(("", "", "", ".detach()"))
        forward.append(f"out_{name} = {name}({source})")
        outputs.append(f"out_{name}")
    clearing = rng.choice(("before", "before", "top", "after", "mixed"))
    top, updates = [], []
    for name in rng.sample(names, len(names)):
        other = rng.choice(names)
        term = rng.choice(("x", f"out_{other}", f"out_{other}.detach()", f"{other}(out_{name})"))
        loss = f"loss_{name} = (out_{name} * {term}).sin().mean()"
        update = [f"loss_{name}.backward(retain_graph=True)", f"opt_{name}.step()"]
        if rng.random() < 0.3:
            update.insert(1, f"nn.utils.clip_grad_norm_({name}.parameters(), 0.1)")
        clear = rng.choice((f"opt_{name}.zero_grad()", f"{name}.zero_grad()"))
        place = rng.choice(("before", "top", "after")) if clearing == "mixed" else clearing
        top += [clear] * (place == "top")
        update = [clear] * (place == "before") + update + [clear] * (place == "after")
        is_late = rng.random() < 0.3
        forward += [loss] * (not is_late)
        updates += [loss] * is_late + update
    body = "".join(f"    {line}\n" for line in [*top, *forward, *updates])
    return PRELUDE + "\n".join([*setup, "for x in torch.randn(2, 4, 3):", body])


@pytest.mark.parametrize("seed", range(3))
def test_every_repair_of_a_random_loop_trains_as_it_says(seed, project):
    rng, broken, repaired = random.Random(seed), 0, 0
    for _ in range(LOOPS_PER_SEED):
        text = draw_loop(rng)
        if not is_broken(text):
            assert not findings_in(project, text), text
            continue
        repairs = repairs_of(project, text)
        for strategy, after in repairs.items():
            assert_sound(strategy, text, after)
            assert not findings_in(project, after), after
        broken, repaired = broken + 1, repaired + bool(repairs)
    assert repaired == broken > 0
