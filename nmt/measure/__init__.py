"""Timing, statistics, FLOP counts, machine facts and the result record."""
