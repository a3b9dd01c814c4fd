"""Files and rows to cases."""

from evalflow.datasets.load import load_cases, to_cases

__all__ = ["load_cases", "to_cases"]
