"""What users declare, and its checks."""
