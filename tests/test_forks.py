"""A program that forks safely without us does so with us, though we use threads where PyTorch uses none."""

PROGRAM = """
    import multiprocessing, sys, warnings, torch

    warnings.simplefilter("ignore", DeprecationWarning)
    image = torch.ones(1, 1, 256, 256)

    def in_child(function):
        child = multiprocessing.get_context("fork").Process(target=function)
        child.start()
        child.join(60)
        child.kill()
        print(child.exitcode, flush=True)

    def pool():
        import dnnl_ops

        for engine in sys.argv[1:]:
            with dnnl_ops.options(engine=engine, strict=True), dnnl_ops.record() as report:
                assert dnnl_ops.functional.avg_pool2d(image, 2)[0, 0, -1, -1] == 1
            assert report.rows[0].engine == engine

    def add():
        torch.ones(1000, 1000).add(1)
"""


def test_either_process_may_be_the_one_that_pools(python, onednn_library):
    steps = """
    import dnnl_ops

    for parent, child in ((pool, add), (add, pool), (pool, pool), (pool, lambda: (pool(), in_child(add)))):
        parent()
        in_child(child)
    """
    assert python(PROGRAM + steps, "simd", "onednn", OMP_NUM_THREADS="2").split() == ["0"] * 5


def test_a_child_may_be_the_first_to_import_us(python):
    steps = """
    add()
    in_child(pool)
    """
    assert python(PROGRAM + steps, "simd", OMP_NUM_THREADS="2") == "0\n"
