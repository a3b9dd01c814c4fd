"""The sabotage matrix: ways for an agent to get worse, against ways to set up a gate.

Every verdict comes from a whole run through the real runner and gate. Only the agent and its
clock are simulated. To widen the matrix, add a line to sabotages.py or setups.py.
`python -m benchmarks.sabotage` runs all of it.
"""
