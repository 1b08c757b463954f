"""An agent's loop: a flow whose calls are one model step for each turn, and its tools' steps.

declare.py   `agent`, and the checks of its options
nodes.py     the nodes of its graph
plan.py      which step comes next
thinking.py  the model's step
acting.py    a tool's step
"""
