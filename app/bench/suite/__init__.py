"""The benchmark suite behind app/bench/run."""
