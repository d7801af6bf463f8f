"""torchvision's `roi_align` reads `Concat(index_column=True)` as it reads a list of each image's boxes."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import roi_align

import collatekit as ck

COLLATOR = ck.Collator({"boxes": ck.Concat(index_column=True)})


@st.composite
def scenes(draw):
    """Images with their boxes. Some have none."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))

    def scene(count):
        corners, sizes = 8 * torch.rand(2, count, 2, generator=generator)
        return {"image": torch.rand(2, 16, 16, generator=generator), "boxes": torch.cat([corners, corners + sizes], 1)}

    return [scene(count) for count in draw(st.lists(st.integers(0, 4), min_size=1, max_size=5))]


def assert_same_regions(batch, samples):
    images, boxes = torch.stack([sample["image"] for sample in samples]), [sample["boxes"] for sample in samples]
    assert roi_align(batch["image"], batch["boxes"], 3).equal(roi_align(images, boxes, 3))


@given(scenes())
def test_a_batch(samples):
    assert_same_regions(COLLATOR(samples), samples)


@given(scenes(), st.data())
def test_after_take(samples, data):
    rows = data.draw(st.lists(st.integers(0, len(samples) - 1), min_size=1, max_size=6))
    assert_same_regions(COLLATOR.take(COLLATOR(samples), rows), [samples[row] for row in rows])


@given(st.lists(scenes(), min_size=1, max_size=3))
def test_after_join(parts):
    assert_same_regions(COLLATOR.join(map(COLLATOR, parts)), [sample for part in parts for sample in part])
