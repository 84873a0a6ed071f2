"""Experiments that reproduce the TRAIT paper and measure this library. Not part of the wheel."""
