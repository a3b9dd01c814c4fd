"""Schedules and alerts for the example evaluations."""
