"""Runs a plan's jobs in shards on Dask workers."""

from evalflow.engine import turn_off_telemetry

turn_off_telemetry()  # on a remote worker, importing a shard is the first that evalflow does
