"""The one timer and the one check of an answer, for the benchmark, `compare` and benchmarks/."""
