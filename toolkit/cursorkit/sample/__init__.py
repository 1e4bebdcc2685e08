"""Builds sample profiles for the demo, the recipes, tests and benchmarks."""
