from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from evoharness.benchmarks.splits import Splits
from evoharness.core.errors import UserError

SIZES = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1]
REPOSITORIES = {f"{r}-{i}": {f"repo{r}"} for r, size in enumerate(SIZES) for i in range(size)}
groups = st.dictionaries(
    st.text("abc123", min_size=1), st.sets(st.sampled_from("uvwxyz"), min_size=1)
)


@given(groups, st.integers(0, 9))
def test_seen_shares_its_groups_with_train_and_unseen_has_one_that_nothing_else_has(groups, seed):
    placed = Splits(seed=seed).assign(groups)
    assert placed == Splits(seed=seed).assign(dict(reversed(groups.items())))
    assert placed.keys() == groups.keys()
    trained = {name for task in groups if placed[task] == "train" for name in groups[task]}
    for task, split in placed.items():
        assert (groups[task] <= trained) == (split != "unseen")


@pytest.mark.parametrize("seed", range(5))
def test_shares_are_met_roughly_even_when_one_group_is_half_of_all(seed):
    counts = Counter(Splits(seed=seed).assign(REPOSITORIES).values())
    for split, share in {"train": 0.5, "val": 0.1, "seen": 0.2, "unseen": 0.2}.items():
        assert counts[split] / 500 == pytest.approx(share, abs=0.05)


def test_the_seed_changes_the_split():
    assert Splits(seed=1).assign(REPOSITORIES) != Splits().assign(REPOSITORIES)


@pytest.mark.parametrize("split", ["train", "val", "seen", "unseen"])
def test_one_share_can_take_everything(split):
    assert set(Splits(**{split: 1}).assign(REPOSITORIES).values()) == {split}


def test_groups_can_be_held_out_by_name():
    placed = Splits(hold_out=["repo1"]).assign(REPOSITORIES)
    assert {task for task in placed if placed[task] == "unseen"} == {f"1-{i}" for i in range(75)}
    with pytest.raises(UserError, match="no task is from nowhere"):
        Splits(hold_out=["nowhere"]).assign(REPOSITORIES)


def test_shares_must_add_up():
    with pytest.raises(ValidationError, match=r"add up to 0\.8"):
        Splits(train=0.8)
