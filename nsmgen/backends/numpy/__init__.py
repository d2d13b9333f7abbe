"""The `numpy` back end: whole-array Python that a reader can follow."""
