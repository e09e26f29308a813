"""Kept for the pickles of release 0.1, which name it."""
