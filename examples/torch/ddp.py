"""Training with DistributedDataParallel: torchrun --nproc-per-node 2 ddp.py [--backend gloo] [--device cuda]"""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from byte_model import ByteModel, main, training_steps
from torch.nn.parallel import DistributedDataParallel


def train(group: dist.ProcessGroup, device: torch.device) -> Iterator[float]:
    model = DistributedDataParallel(ByteModel().to(device), process_group=group, bucket_cap_mb=2)
    return training_steps(model, group, device)


if __name__ == "__main__":
    main(train)
