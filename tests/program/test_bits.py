"""The comparison that tests of the same bits rely on."""

import math

import numpy as np
import pytest
import torch
from bits import bits


@pytest.mark.parametrize("make", [np.array, torch.tensor], ids=["numpy", "torch"])
def test_only_the_same_bits_in_the_same_shape_and_type_are_equal(make):
    assert bits(make([1.0, math.nan])) == bits(make([1.0, math.nan]))
    assert bits({"a": make(0.0)}) != bits({"a": make(-0.0)})
    assert bits(make([1.0])) != bits(make([1 + 2**-23]))
    assert bits(make([1.0])) != bits(make([1.0, 1.0]))
    assert bits(make([1.0])) != bits(make([[1.0]]))
    assert bits(make([0.0])) != bits(make([0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
def test_the_order_in_memory_does_not_count(dtype):
    turned = torch.arange(6).reshape(2, 3).to(dtype).T
    assert bits(turned) == bits(turned.contiguous())
