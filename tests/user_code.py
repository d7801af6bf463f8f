"""Functions and subclasses as users write them, in a module that a spawned worker and a stored pickle can import."""

import dataclasses

import collatekit as ck


def add_draw(sample, rng):
    sample["draw"] = int(rng.integers(2**62))
    return sample


def append_draws(sample, rng):
    """It changes the length too, so ranks plan alike only if they draw alike."""
    sample["input_ids"] = [*sample["input_ids"], *rng.integers(1000, 2000, rng.integers(1, 4)).tolist()]
    return sample


def as_pair(batch):
    return batch["draw"], type(batch) is dict


class Scaled(ck.Collator):
    """It uses the names of the base's arguments for attributes of its own."""

    def __init__(self, rules=None, scale=1, **options):
        super().__init__(rules, **options)
        self.scale, self.seed, self.rank, self.rename = scale, "mine", "high", {"x": "never"}

    def edit(self, batch):
        return {key: value * self.scale for key, value in batch.items()}

    def then(self):
        return "mine"

    def __call__(self, samples):
        return self.edit(super().__call__(samples))


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WithFields(ck.Collator):
    seed: str = "mine"
    edit: int = 3

    def __post_init__(self):
        super().__post_init__()


class SelfEditing(ck.Collator):
    def __init__(self, offset=0):
        super().__init__(edit=self.shifted)
        self.offset = offset

    def shifted(self, sample, rng):
        return sample + self.offset
