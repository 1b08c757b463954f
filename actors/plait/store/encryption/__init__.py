"""Encrypting payloads at rest, and the keys for it."""
