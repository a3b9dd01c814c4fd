"""Example evaluations, written as a user would write them. Start with refund.py."""
