"""On the path of a quick test's child processes, where it keeps a Prefect server from starting."""

raise RuntimeError("A quick test may not start a Prefect server. Add `@pytest.mark.slow`.")
