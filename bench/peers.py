"""What people write today. Each does the same work as the call that it is compared with."""

import numpy as np
import torch


def _mask(lengths, like):
    return torch.arange(like.shape[1], device=like.device) < torch.tensor(lengths, device=like.device)[:, None]


def zeros_and_loop(rows, xp=np):
    lengths = [len(row) for row in rows]
    values = xp.zeros((len(rows), max(lengths), *rows[0].shape[1:]), rows[0].dtype)
    for at, row in enumerate(rows):
        values[at, : lengths[at]] = row
    return values, xp.arange(values.shape[1]) < xp.asarray(lengths)[:, None]


def pad_sequence(rows):
    values = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return values, _mask([row.shape[0] for row in rows], values)


def nested(rows):
    lengths = [row.shape[0] for row in rows]
    jagged = torch.nested.as_nested_tensor(rows, layout=torch.jagged)
    values = jagged.to_padded_tensor(0, (len(rows), max(lengths), *rows[0].shape[1:]))
    return values, _mask(lengths, values)


def scenes_loop(scenes):
    height, width = (max(scene.shape[axis] for scene in scenes) for axis in (1, 2))
    values = scenes[0].new_zeros(len(scenes), 3, height, width)
    mask = scenes[0].new_zeros(len(scenes), height, width, dtype=torch.bool)
    for at, scene in enumerate(scenes):
        _, rows, columns = scene.shape
        values[at, :, :rows, :columns] = scene
        mask[at, :rows, :columns] = True
    return values, mask


def eager_jax(rows):
    import jax.numpy as jnp

    lengths = [row.shape[0] for row in rows]
    values = jnp.stack([jnp.pad(row, (0, max(lengths) - row.shape[0])) for row in rows])
    return values, jnp.arange(max(lengths)) < jnp.asarray(lengths)[:, None]


class PlainCopy:
    """The least that any collator must do: one copy of a ready batch, into memory that exists."""

    def __init__(self):
        self.ready, self.out = {}, None

    def __call__(self, rows):
        if id(rows) not in self.ready:  # the first rounds only, which the median leaves out
            self.ready[id(rows)] = torch.stack(rows)
            self.out = torch.zeros_like(self.ready[id(rows)])
        return self.out.copy_(self.ready[id(rows)])
