import inspect
import os

from torch._inductor import async_compile, config

from dnnl_ops.torch_private.bench import inductor_settings, keep_compile_workers_off


def test_freezing_holds_inside_the_block_only():
    with inductor_settings(freezing=True):
        assert config.freezing
    assert not config.freezing


def test_inductor_reads_the_variable_that_keeps_its_workers_off():
    keep_compile_workers_off()
    assert os.environ["TORCH_WARM_POOL"] == "0"
    assert '"TORCH_WARM_POOL"' in inspect.getsource(async_compile)
