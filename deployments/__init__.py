"""Schedules for the example evaluations."""
