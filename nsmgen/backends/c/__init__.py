"""The `c` back end: vectorised C that a module compiles on first use."""
