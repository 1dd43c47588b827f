"""The problems and data sets that the benchmarks solve."""
