"""Adapters that run one forward pass with reads and edits, through one library each."""
