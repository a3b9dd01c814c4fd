"""Finds the change that broke some cases, among commits or any other ordered subjects."""
