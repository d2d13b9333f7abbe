"""Rewrites from one Model to another."""
