from pathlib import Path

import pytest
import torch

import dnnl_ops


def test_asking_again_returns_the_same_device(dpcpp):
    assert dnnl_ops.device() == dpcpp


def test_registering_leaves_a_cpu_program_as_it_was(python):
    printed = python("""
        import os, sys, threading, warnings
        import torch, dnnl_ops
        import torch.distributed as dist

        def outcome(name):
            try:
                return getattr(torch.accelerator, name)()
            except Exception as error:
                return repr(error)

        def program():
            torch.manual_seed(1)
            model = torch.nn.DataParallel(torch.nn.Linear(3, 3))
            with torch.random.fork_rng(), dnnl_ops.record() as report:
                torch.nn.functional.max_pool1d(model(torch.randn(2, 3)), 2).sum().backward()
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
            dist.barrier()
            backend = dist.get_backend_config()
            dist.destroy_process_group()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                batch = next(iter(torch.utils.data.DataLoader(range(4), 2, pin_memory=True)))
            accelerator = torch.accelerator.current_accelerator(), torch.accelerator.is_available()
            memory = "empty_cache", "empty_host_cache", "memory_allocated", "reset_peak_memory_stats"
            print(
                list(map(outcome, memory)), "ASSERT" in outcome("get_memory_info"),
                model.module.weight.grad.tolist(), model.device_ids, report.rows, backend, accelerator,
                torch.get_device_module().__name__, batch.is_pinned(), torch.profiler.supported_activities(),
            )

        program()
        state = torch.get_rng_state()
        with torch.inference_mode():
            device = dnnl_ops.device()
        assert torch.equal(torch.get_rng_state(), state)
        assert not {"torch._dynamo", "torch._inductor"} & sys.modules.keys()
        program()
        x = torch.ones(2, device=device, requires_grad=True)
        x.sum().backward()
        print(x.grad.tolist())
    """)
    before, after, gradient = printed.splitlines()
    assert after == before and gradient == "[1.0, 1.0]"


def test_the_docs_list_what_now_means_the_device(dpcpp):
    page = (Path(__file__).parents[2] / "docs" / "device.md").read_text(encoding="utf-8")
    for code in ("torch.device(0)", "torch.Stream()", "torch.Event()", "torch.accelerator.current_stream()"):
        made = eval(code)
        assert getattr(made, "device", made).type == dpcpp.type and f"`{code}`" in page
    assert torch.Stream("cpu").device.type == torch.Event("cpu").device.type == "cpu"


def test_it_refuses_beside_an_accelerator_or_another_plugin(python):
    printed = python("""
        from unittest import mock
        import torch, dnnl_ops

        def attempt():
            try:
                dnnl_ops.device()
            except RuntimeError as error:
                print(error)
            assert not hasattr(torch, "dpcpp")

        with mock.patch("torch.cuda.is_available", return_value=True):
            attempt()
        with (
            mock.patch("torch.accelerator.is_available", return_value=True),
            mock.patch("torch.accelerator.current_accelerator", return_value=torch.device("xpu")),
        ):
            attempt()
        nameless = torch.library.Library("_", "IMPL")
        nameless.fallback(lambda *args: None, "PrivateUse1")
        attempt()
        torch.utils.rename_privateuse1_backend("npu")
        attempt()
    """)
    causes = ["cuda is available", "xpu is available", "another library holds it", "'npu' holds it"]
    for line, cause in zip(printed.splitlines(), causes, strict=True):
        assert cause in line and "dnnl_ops.patch()" in line


def test_an_old_torch_is_named(monkeypatch):
    monkeypatch.setattr("torch.__version__", "2.8.0")
    with pytest.raises(RuntimeError, match=r"the dpcpp device needs torch 2\.13 or newer"):
        dnnl_ops.device()
