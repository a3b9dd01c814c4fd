"""Evaluate LLM agents and RAG applications on Prefect."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported when it is first used, so that an agent
# which only needs `@traced` loads little.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
