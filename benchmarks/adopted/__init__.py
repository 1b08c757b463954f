"""What adopting an agent costs, for each framework."""
