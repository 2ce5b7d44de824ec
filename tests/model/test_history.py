"""Whatever happens to a table, its history is what a plain model says.

For a longer run, or other seeds: RETENTION_MODEL_SEEDS=100-139 RETENTION_MODEL_STEPS=80.
"""

import os
from random import Random

import pytest

from retention_assets.format.lines import LineSet
from tests.model.game import STEPS, Game
from tests.model.shapes import SHAPES

SEEDS = list(LineSet.parse(os.environ.get("RETENTION_MODEL_SEEDS", "1")))
LENGTH = int(os.environ.get("RETENTION_MODEL_STEPS", "40"))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_history_always_equals_the_model(request, name, seed):
    shape, random = SHAPES[name], Random(f"{name} {seed}")
    game = Game(request.getfixturevalue(shape.site), shape, random)
    for step in random.choices(list(STEPS), list(STEPS.values()), k=LENGTH):
        print(step.__name__, end=" ")  # shown if it fails
        step(game)
    game.settle()
    game.check_restored_copy()
