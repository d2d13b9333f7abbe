"""The ways to lower a problem's cost, off line and on line."""
