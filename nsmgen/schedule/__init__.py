"""From a Machine's programs to a Schedule: what is computed when, and what is kept for later.

Each pass has a file, and any back end may use it. `build.py` runs them in order.
"""
