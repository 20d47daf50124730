"""Questions, their evidence, and rollouts as text."""
