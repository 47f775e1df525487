"""Finds the fastest variant of each kernel on the user's device, and remembers it.

search    times the variants within a real model
tuner     starts a search when a session meets new sizes, and hands the winners to runtime.choices
"""
