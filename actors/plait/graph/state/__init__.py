"""The parts behind `StateSchema`: reading a state's class, and converting its values."""
