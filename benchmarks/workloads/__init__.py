"""One module for each area. Each registers its workloads with ``benchmarks.workload.workload``."""
