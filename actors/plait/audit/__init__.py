"""Reading a log as a person would, with none of the graph's code."""
