"""Training with sharded parameters: torchrun --nproc-per-node 2 fsdp.py [--backend gloo] [--device cuda]"""

from collections.abc import Iterator

import torch
import torch.distributed as dist
from byte_model import ByteModel, main, training_steps
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard


def train(group: dist.ProcessGroup, device: torch.device) -> Iterator[float]:
    mesh = DeviceMesh.from_group(group, device.type)
    model = ByteModel().to(device)
    for part in (*model.layers, model):
        fully_shard(part, mesh=mesh)
    return training_steps(model, group, device)


if __name__ == "__main__":
    main(train)
