"""What the speed benchmarks run, each in a process of its own.

The peers' workloads run in the peers' environments, where acmelike is not installed.
"""
