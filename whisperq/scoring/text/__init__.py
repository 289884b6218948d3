"""Turns a text into the words that are scored, and aligns two such texts."""
