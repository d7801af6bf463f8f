"""TokenBatchSampler under the frameworks that call `set_epoch`, shard and resume by themselves."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import collatekit as ck
from tests.examples import python

LENGTHS = np.random.default_rng(0).integers(1, 30, 81).tolist()
START = f"""
import json, os, torch, collatekit as ck
rank, seen = int(os.environ["RANK"]), [[], []]
def loader(rank):
    sampler = ck.TokenBatchSampler({LENGTHS}, 64, rank=rank, world_size=2)
    return torch.utils.data.DataLoader(range(81), batch_sampler=sampler)
"""
ACCELERATE = """
from accelerate import Accelerator, DataLoaderConfiguration
accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(even_batches=False))
batches = accelerator.prepare(loader(None))
for epoch in range(2):
    for batch in batches:
        accelerator.reduce(batch.sum())  # a rank with more batches would wait here for ever
        seen[epoch].append(batch.tolist())
"""
LIGHTNING = """
import lightning
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
    def train_dataloader(self):
        return loader(self.global_rank)
    def training_step(self, batch):
        seen[self.current_epoch].append(batch.tolist())
        return self.weight * 2
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "max_epochs": 2, "barebones": True}
lightning.Trainer(use_distributed_sampler=False, **options).fit(Module())
"""
END = """
torch.distributed.barrier()
torch.distributed.destroy_process_group()
print(json.dumps(seen))
"""


def epochs(**options):
    sampler = ck.TokenBatchSampler(LENGTHS, 64, **options)
    return [sampler.set_epoch(epoch) or list(sampler) for epoch in range(2)]


@pytest.mark.parametrize("framework", [ACCELERATE, LIGHTNING], ids=["accelerate", "lightning"])
def test_two_processes_get_their_shares_of_two_epochs(framework, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}

    def run(rank):
        env = os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "2"}
        return json.loads(python("-c", START + framework + END, env=env, cwd=tmp_path).splitlines()[-1])

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(run, range(2)))
    assert found == [epochs(rank=rank, world_size=2) for rank in range(2)] and found[0][0] != found[0][1]


AT_THE_END = f"""
import json, sys, collatekit as ck
from torchdata.stateful_dataloader import StatefulDataLoader
def make():
    sampler = ck.TokenBatchSampler({LENGTHS}, 64)
    return sampler, StatefulDataLoader(range(81), batch_sampler=sampler, num_workers=int(sys.argv[1]))
_, first = make()
seen = [[batch.tolist() for batch in first]]
sampler, second = make()
second.load_state_dict(first.state_dict())
sampler.set_epoch(1)
print(json.dumps(seen + [[batch.tolist() for batch in second]]))
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_that_was_saved_at_an_epochs_end_goes_on_with_the_next(workers):
    assert json.loads(python("-c", AT_THE_END, workers)) == epochs()


LIGHTNING_RESUME = f"""
import json, lightning, torch, collatekit as ck
seen = [[], []]
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
    def train_dataloader(self):
        return torch.utils.data.DataLoader(range(81), batch_sampler=ck.TokenBatchSampler({LENGTHS}, 64))
    def training_step(self, batch):
        seen[self.current_epoch].append(batch.tolist())
        return self.weight * 2
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
first = lightning.Trainer(max_epochs=1, accelerator="cpu", barebones=True)
first.fit(Module())
first.save_checkpoint("saved.ckpt")
lightning.Trainer(max_epochs=2, accelerator="cpu", barebones=True).fit(Module(), ckpt_path="saved.ckpt")
print(json.dumps(seen))
"""


def test_lightning_resumes_at_an_epochs_end_with_the_next_epoch(tmp_path):
    assert json.loads(python("-c", LIGHTNING_RESUME, cwd=tmp_path).splitlines()[-1]) == epochs()
