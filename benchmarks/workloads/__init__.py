"""Each module has a `workloads(context)` that yields `Workload`s."""
