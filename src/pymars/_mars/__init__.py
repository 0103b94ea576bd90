"""Friedman's algorithm: grow terms in a forward pass, and prune them in a backward one."""
