"""Speed and memory beside fairly tuned peers. Run each as `python -m benchmarks.NAME`, on an idle machine."""
