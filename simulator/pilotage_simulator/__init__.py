"""Drives the real scheduler and the real planner on a virtual clock."""
