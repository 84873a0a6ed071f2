"""Measures a detector, and draws what was measured."""
