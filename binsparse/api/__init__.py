"""The verbs, which wire the rooms together."""
