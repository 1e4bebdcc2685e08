"""The benchmark, the fuzzer, the docs generator and the measuring scripts."""
