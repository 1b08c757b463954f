"""The real roles on virtual time, with a fake broker and a fake network to the log.

All chance comes from the seed, so a seed reproduces its failure exactly.
"""
