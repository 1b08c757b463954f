"""The fault campaign. `scripts/campaign` runs it."""
