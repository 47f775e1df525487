"""Finds the fastest variant of each kernel on the user's device, and remembers it.

choices   the winners, kept on disk; every session reads them
search    times the variants within a real model
tuner     starts a search when a session meets new sizes, and keeps the winners
"""
