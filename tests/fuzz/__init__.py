"""Random specs through every back end, against an interpreter. See docs/testing.md."""
