"""torchrun runs this: trains with DDP, saves after each step, and is killed at a step if one is given."""

import os
import signal
import sys

import torch
import torch.distributed as distributed

from aiinfra_data import ShardReader
from aiinfra_data.torch import ShardLoader

if __name__ == "__main__":
    start_method, fatal_step = sys.argv[1], int(sys.argv[2])
    loader = ShardLoader(ShardReader("data", window="48KB"), 4, num_workers=1, multiprocessing_context=start_method)
    distributed.init_process_group("gloo")
    del os.environ["RANK"], os.environ["WORLD_SIZE"]  # Only the process group knows the rank now.
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimiser = torch.optim.SGD(model.parameters(), 1e-6)
    seen = []
    if os.path.exists("checkpoint.pt"):
        checkpoint = torch.load("checkpoint.pt")
        model.load_state_dict(checkpoint["model"])
        loader.load_state_dict(checkpoint["loader"])
        seen = checkpoint["seen"]
    for step, batch in enumerate(loader):
        optimiser.zero_grad()
        model(batch["label"].float()[:, None]).square().mean().backward()
        optimiser.step()
        batches = [None] * distributed.get_world_size()
        distributed.all_gather_object(batches, batch["label"].tolist())
        seen += [label for labels in batches for label in labels]
        if distributed.get_rank() == 0:
            if step == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)
            torch.save({"model": model.state_dict(), "loader": loader.state_dict(), "seen": seen}, "checkpoint.pt")
    distributed.destroy_process_group()
