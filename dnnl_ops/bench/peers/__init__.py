"""Other ways to make the same call on a CPU, each set up at its best."""

from functools import partial
from importlib.util import find_spec

from dnnl_ops.bench import pooling
from dnnl_ops.bench.peers import in_torch, ipex, opencv, runtimes

# The distributions whose versions belong in the results.
PACKAGES = ("onnx", "onnxruntime", "openvino", *opencv.PACKAGES, ipex.PACKAGE)


def lineup() -> dict[str, pooling.Entry]:
    entries: dict[str, pooling.Entry] = {
        "inductor": ("peer", in_torch.inductor),
        "mkldnn": ("peer", in_torch.mkldnn),
    }
    for name, prepare in (("onnxruntime", runtimes.onnx_runtime), ("openvino", runtimes.openvino)):
        missing = [package for package in (name, "onnx") if find_spec(package) is None]
        advice = f"{' and '.join(missing)} not installed (the `peers` extra)"
        entries[name] = ("peer", pooling.absent(advice) if missing else prepare)
    missing_opencv = pooling.absent("opencv not installed (the `peers` extra)")
    entries["opencv"] = ("peer", opencv.prepare if find_spec("cv2") else missing_opencv)
    entries |= {name: ("peer", partial(ipex.on_case, name)) for name in ipex.contestants()}
    return entries | {"floor": ("floor", pooling.floor)}
