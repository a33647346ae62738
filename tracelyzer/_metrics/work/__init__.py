"""Breaks useful work down by what it computes."""
