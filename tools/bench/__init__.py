"""Benchmarks, run by `make bench` and never by pytest. They need a POSIX system."""
