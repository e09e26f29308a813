from dnnl_ops.cli import main

main()
