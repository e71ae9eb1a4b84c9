import pytest
import torch

from nmt.engine.kernels.plain import host
from nmt.model.nematus.kernels.plain.search import search_scores


def operands(dtype):
    torch.manual_seed(0)
    keys, queries, weight = 3 * torch.randn(7, 40, 64), torch.randn(7, 3, 64), torch.randn(1, 64) / 8
    return keys.to(dtype), queries.to(dtype), weight.to(dtype), torch.arange(40) >= torch.arange(34, 41)[:, None]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("cached_values", [1, 2**30])
def test_scores_on_a_cpu_are_those_of_the_equation(dtype, cached_values, monkeypatch):
    monkeypatch.setattr(host, "CACHED_VALUES", cached_values)
    keys, queries, weight, padding = operands(dtype)
    scores = (keys.double()[:, None] + queries.double()[:, :, None]).tanh() @ weight[0].double()
    expected = scores.masked_fill(padding[:, None], -torch.inf).to(dtype)
    torch.testing.assert_close(search_scores(keys, queries, weight, padding), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_asks_torch_for_no_block_as_large_as_the_keys(dtype):
    """One for each target word fragments the heap: five pairs of 1,500 tokens took 9 GB."""
    keys, *others = operands(dtype)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        search_scores(keys, *others)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < keys.nbytes
