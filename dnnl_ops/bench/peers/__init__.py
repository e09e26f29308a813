"""Other ways to make the same call on a CPU, each set up at its best."""

from functools import partial

from dnnl_ops.bench import calls
from dnnl_ops.bench.contest import Entry
from dnnl_ops.bench.peers import in_torch, ipex, onnx_calls, opencv, runtimes

# The distributions whose versions belong in the results.
PACKAGES = ("onnx", *runtimes.RUNTIMES, *opencv.PACKAGES, ipex.PACKAGE)


def lineup() -> dict[str, Entry]:
    return {
        "inductor": Entry("peer", in_torch.inductor),
        "mkldnn": Entry("peer", in_torch.mkldnn),
        **{name: Entry("peer", partial(onnx_calls.prepare, name)) for name in runtimes.RUNTIMES},
        "opencv": Entry("peer", opencv.prepare),
        **{name: Entry("peer", partial(ipex.on_case, name)) for name in ipex.contestants()},
        "floor": Entry("floor", calls.floor),
    }
