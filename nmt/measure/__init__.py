"""Timing, statistics, memory, machine facts and the result record."""
