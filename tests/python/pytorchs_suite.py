"""Runs the named tests of PyTorch's own suite on CPU ranks of "gloo", and writes their outcomes as JSON.

The first argument is the file to write. Without names after it, the percentage ANYCCL_TEST_SAMPLE of the tests runs.
"""

import json
import multiprocessing
import os
import random
import sys
import unittest

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")

import torch.distributed as dist
from torch.testing._internal.common_distributed import TEST_SKIPS
from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend

import anyccl.torch


class Suite(TestDistBackend, DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(multiprocessing.get_context("fork").Process)  # A new process would take seconds.

    def run_test(self, *arguments):
        assert isinstance(dist.group.WORLD, anyccl.torch.ProcessGroupAnyccl) == ("ANYCCL_REPLACE_GLOO" in os.environ)
        super().run_test(*arguments)


def outcome(name, ranks=3):
    os.environ["WORLD_SIZE"] = str(ranks)
    result = unittest.TestResult()
    unittest.TestSuite([Suite(name)]).run(result)
    if result.skipped and result.skipped[0][1] == TEST_SKIPS["small_worldsize"].message and ranks == 3:
        return outcome(name, 8)
    problems = result.errors + result.failures
    return problems[0][1] if problems else "skipped" if result.skipped else "passed"


if __name__ == "__main__":
    names = sys.argv[2:]
    if not names:
        names = unittest.defaultTestLoader.getTestCaseNames(Suite)
        count = len(names) * int(os.environ.get("ANYCCL_TEST_SAMPLE", "10")) // 100
        names = random.Random(os.environ.get("ANYCCL_TEST_SEED", "0")).sample(names, count)
    with open(sys.argv[1], "w") as report:
        json.dump({name: outcome(name) for name in names}, report, indent=1)
