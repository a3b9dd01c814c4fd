"""Evaluate LLM agents and RAG applications on Prefect."""
