"""Speed, score and scaling measurements. Run each as `python -m benchmarks.NAME`."""
