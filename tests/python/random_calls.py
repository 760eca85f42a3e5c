"""Seeded random calls of torch.distributed, made through two process groups that must give the same results."""

import random
import warnings

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


class Case:
    """Every rank draws the same choices, and data of its own. The data is small integers, so results are exact."""

    def __init__(self, seed, group, device, strided):
        self.group, self.device, self.strided = group, device, strided
        self.rank, self.size = group.rank(), group.size()
        self.choose = random.Random(seed)
        self.data = torch.Generator().manual_seed(seed * 100 + self.rank)
        self.dtype = self.choose.choice([*INTEGERS, *FLOATS, torch.bool, torch.complex64])
        self.shape = self.choose.choice([(1,), (7,), (3, 5), (2, 3, 4), (0,), (1001,), (150, 300)])
        self.root = self.choose.randrange(self.size)
        ops = [ReduceOp.SUM]
        if self.dtype != torch.complex64:
            ops += [ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
        if self.dtype in INTEGERS:
            ops += [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
        self.op = self.choose.choice(ops)
        self.options = {"group": group, "async_op": self.choose.random() < 0.5}

    def tensor(self, rows=None):
        shape = self.shape if rows is None else (rows, *self.shape[1:])
        values = torch.randint(0, 3, shape, generator=self.data).to(self.dtype)
        if self.dtype == torch.complex64:
            values += 1j * torch.randint(0, 3, shape, generator=self.data)
        values = values.to(self.device)
        return torch.stack([values, values], -1)[..., 0] if self.strided else values

    def tensors(self):
        return [self.tensor() for _ in range(self.size)]

    def wide(self):
        return self.tensor(self.size * self.shape[0])

    def real(self):
        """Gloo refuses complex tensors in some calls."""
        if self.dtype == torch.complex64:
            self.dtype = torch.float32


def all_reduce(c):
    out = c.tensor()
    return [out], dist.all_reduce(out, c.op, **c.options)


def all_reduce_coalesced(c):
    outputs = [c.tensor(rows) for rows in (1, 4, 2)]
    return outputs, dist.all_reduce_coalesced(outputs, c.op, **c.options)


def reduce(c):
    c.real()
    out = c.tensor()
    work = dist.reduce(out, op=c.op, group_dst=c.root, **c.options)
    return [out] if c.rank == c.root else [], work


def broadcast(c):
    out = c.tensor()
    return [out], dist.broadcast(out, group_src=c.root, **c.options)


def all_gather(c):
    outputs = c.tensors()
    return outputs, dist.all_gather(outputs, c.tensor(), **c.options)


def all_gather_into_tensor(c):
    out = c.wide()
    return [out], dist.all_gather_into_tensor(out, c.tensor(), **c.options)


def all_gather_coalesced(c):
    outputs = [[c.tensor(2), c.tensor(3)] for _ in range(c.size)]
    work = dist.all_gather_coalesced(outputs, [c.tensor(2), c.tensor(3)], **c.options)
    return [out for pair in outputs for out in pair], work


def gather(c):
    c.real()
    outputs = c.tensors() if c.rank == c.root else None
    return outputs or [], dist.gather(c.tensor(), outputs, group_dst=c.root, **c.options)


def scatter(c):
    out = c.tensor()
    return [out], dist.scatter(out, c.tensors() if c.rank == c.root else None, group_src=c.root, **c.options)


def reduce_scatter(c):
    c.real()
    out = c.tensor()
    return [out], dist.reduce_scatter(out, c.tensors(), c.op, **c.options)


def reduce_scatter_tensor(c):
    c.real()
    out = c.tensor()
    return [out], dist.reduce_scatter_tensor(out, c.wide(), c.op, **c.options)


def coalescing_manager(c):
    outputs = [c.tensor(c.size), c.tensor(2 * c.size)]
    with dist._coalescing_manager(c.group, async_ops=True) as manager:
        for rows, out in enumerate(outputs, 1):
            dist.all_gather_into_tensor(out, c.tensor(rows), c.group)
    return outputs, manager


def all_to_all_single(c):
    out = c.wide()
    return [out], dist.all_to_all_single(out, c.wide(), **c.options)


def uneven_all_to_all(c):
    table = [[c.choose.randrange(4) for _ in range(c.size)] for _ in range(c.size)]
    sent, received = table[c.rank], [row[c.rank] for row in table]
    out = c.tensor(sum(received))
    if c.group._get_backend_name() == "gloo" or c.choose.random() < 0.5:  # Gloo lacks the form with lists.
        return [out], dist.all_to_all_single(out, c.tensor(sum(sent)), received, sent, **c.options)
    return [out], dist.all_to_all(list(out.split(received)), list(c.tensor(sum(sent)).split(sent)), **c.options)


def tagged_ring(c):
    tags = c.choose.sample(range(100), 2) if c.choose.random() < 0.7 else [0]
    outputs = {tag: c.tensor() for tag in tags}
    after, before = (c.rank + 1) % c.size, (c.rank - 1) % c.size
    batch = [dist.P2POp(dist.isend, c.tensor(), group=c.group, tag=tag, group_peer=after) for tag in tags]
    batch += [dist.P2POp(dist.irecv, outputs[tag], group=c.group, tag=tag, group_peer=before) for tag in tags[::-1]]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    return list(outputs.values()), None


CALLS = [all_reduce, all_reduce_coalesced, reduce, broadcast, all_gather, all_gather_into_tensor, all_gather_coalesced]
CALLS += [gather, scatter, reduce_scatter, reduce_scatter_tensor, coalescing_manager, all_to_all_single]
CALLS += [uneven_all_to_all, tagged_ring]


def compare(ours, gloo, seeds, device="cpu"):
    """Keeps several of our calls in flight at a time. Some get strided tensors, while Gloo gets contiguous ones."""
    warnings.simplefilter("ignore", FutureWarning)
    pending = []
    for seed in seeds:
        call = CALLS[seed % len(CALLS)]
        expected, work = call(Case(seed, gloo, "cpu", strided=False))
        if work is not None:
            work.wait()
        pending.append((seed, call.__name__, expected, *call(Case(seed, ours, device, strided=seed % 4 == 0))))
        if seed % 7 != 0 and seed != seeds[-1]:
            continue
        while pending:
            case, name, expected, results, work = pending.pop()
            if work is not None:
                work.wait()
            for result, wanted in zip(results, expected, strict=True):
                # Gloo leaves bytes other than 0 and 1 in a sum of bools.
                wanted = wanted.view(torch.uint8) != 0 if wanted.dtype == torch.bool else wanted
                assert torch.equal(result.cpu(), wanted), f"{name} differs for seed {case}"
