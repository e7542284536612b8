"""Each system's way of doing the workloads. A workload is a method that takes a fresh name and a size."""
