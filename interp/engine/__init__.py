"""The planner and runner that every task shares: each distinct prefix is computed once."""
