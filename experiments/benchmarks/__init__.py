"""Times us beside the alternatives, interleaved in one run: `python -m experiments.benchmarks`.

It needs the `compare` extra, and an otherwise idle machine.
"""
