"""Finds the fastest variant of each kernel on the user's device, and remembers it.

choices   what earlier tuning found, kept on disk; every session asks it
search    times the variants within a real model
tuner     starts a search when a session meets new sizes
"""
