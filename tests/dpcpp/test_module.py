"""torch.dpcpp, random numbers and the caching allocator."""

import copy
import pickle
import resource

import pytest
import torch

MIB = 1 << 20


def test_one_device_that_is_always_in_step(dpcpp):
    assert torch.get_device_module(dpcpp) is torch.dpcpp
    assert torch.dpcpp.is_available() and torch.dpcpp.device_count() == 1
    start, end = torch.dpcpp.Event(enable_timing=True), torch.dpcpp.Event(enable_timing=True)
    with torch.dpcpp.device(torch.dpcpp.current_device()), torch.dpcpp.stream(torch.dpcpp.Stream()):
        start.record()
        torch.ones(2, device=dpcpp).record_stream(torch.dpcpp.current_stream())
        torch.dpcpp.synchronize(dpcpp)
        end.record()
    assert end.query() and start.elapsed_time(end) > 0


@pytest.mark.parametrize("other", [1, "dpcpp:1", "cpu"])
def test_other_devices_are_refused(other):
    with pytest.raises(ValueError, match="only dpcpp device"):
        torch.dpcpp.set_device(other)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [torch.manual_seed, lambda value: torch.dpcpp.manual_seed_all(value)])
def test_a_seed_gives_cpus_numbers(dpcpp, seed):
    seed(7)
    got = torch.randn(50, device=dpcpp), torch.randperm(50, device=dpcpp)
    torch.manual_seed(7)
    assert torch.equal(got[0], torch.randn(50)) and torch.equal(got[1], torch.randperm(50))
    assert torch.dpcpp.initial_seed() == 7


@pytest.mark.parametrize("options", [{}, {"device_type": "dpcpp"}])
def test_the_random_state_can_be_kept_and_forked(dpcpp, options):
    state = torch.dpcpp.get_rng_state()
    with torch.random.fork_rng(**options):
        first = torch.rand(3, device=dpcpp)
    assert torch.equal(torch.rand(3, device=dpcpp), first)
    torch.dpcpp.set_rng_state(state.to(dpcpp))
    assert torch.equal(torch.rand(3, device=dpcpp), first)


@pytest.mark.parametrize("generator_device", ["cpu", "dpcpp"])
def test_either_generator_serves_either_device(device, generator_device):
    generator, stock = torch.Generator(generator_device).manual_seed(3), torch.Generator().manual_seed(3)
    assert generator.device.type == generator_device
    for draw in (
        torch.randn,
        torch.randperm,
        lambda n, device, **kw: torch.ones(n, device=device).normal_(**kw),
    ):
        got = draw(9, generator=generator, device=device)
        assert got.device == device and torch.equal(got, draw(9, generator=stock, device="cpu"))
    for twin in (copy.deepcopy(generator), pickle.loads(pickle.dumps(generator)), generator.clone_state()):
        assert twin.device == generator.device and torch.equal(twin.get_state(), stock.get_state())


def test_memory_allocated_follows_the_devices_tensors(dpcpp):
    before = torch.dpcpp.memory_allocated()
    torch.dpcpp.reset_peak_memory_stats()
    x = torch.ones(MIB, device=dpcpp)
    y, small = x + 1, x[:10] + 1
    on_cpu = [x.cpu(), torch.ones(MIB), torch.ones(MIB).pin_memory()]
    assert torch.dpcpp.memory_allocated() - before == 8 * MIB + 40
    del x, y, small
    assert torch.dpcpp.memory_allocated() == before and all(tensor.is_cpu for tensor in on_cpu)
    assert torch.dpcpp.max_memory_allocated() - before >= 8 * MIB


def test_freed_activations_are_reused_without_page_faults(dpcpp):
    torch.set_num_threads(1)
    x = torch.ones(16 * MIB, device=dpcpp)
    address = (x + 1).data_ptr()
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    assert [(x + 1).data_ptr() for _ in range(4)] == [address] * 4
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 32  # one tensor, in huge pages


def test_the_cache_is_bounded_and_can_be_emptied(dpcpp):
    torch.dpcpp.empty_cache()
    in_use = torch.dpcpp.memory_reserved()
    for size in range(1, 200):
        torch.empty(size * MIB, dtype=torch.uint8, device=dpcpp)
    assert 0 < torch.dpcpp.memory_reserved() - in_use <= 2 * (in_use + 250 * MIB)
    torch.dpcpp.empty_cache()
    assert torch.dpcpp.memory_reserved() == in_use


def test_an_impossible_allocation_raises(dpcpp):
    with pytest.raises(torch.OutOfMemoryError, match="dpcpp is out of memory"):
        torch.empty(1 << 60, dtype=torch.uint8, device=dpcpp)


def test_the_cache_is_released_before_an_allocation_fails(python):
    printed = python("""
        import resource, torch, dnnl_ops

        def take(mebibytes, device):
            return torch.empty(mebibytes << 20, dtype=torch.uint8, device=device)

        dnnl_ops.device()
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (400 << 20), resource.RLIM_INFINITY))
        for device in ("dpcpp", "cpu"):
            torch.dpcpp.empty_cache()
            take(192, "dpcpp")
            print(torch.dpcpp.memory_reserved() >> 20, take(320, device).device.type)
    """)
    assert printed.split() == ["192", "dpcpp", "192", "cpu"]


def test_deterministic_mode_fills_new_memory(dpcpp):
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(3, device=dpcpp).isnan().all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_pinned_memory(dpcpp):
    plain = torch.arange(4.0)
    pinned = plain.pin_memory()
    assert pinned.is_cpu and pinned.is_pinned() and pinned[1:].is_pinned() and not plain.is_pinned()
    assert torch.empty(4, pin_memory=True).is_pinned()
    assert torch.equal(pinned.to(dpcpp, non_blocking=True), plain)
