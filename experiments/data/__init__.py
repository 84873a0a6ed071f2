"""Readers of the data sets, each of which gives `Splits`."""
