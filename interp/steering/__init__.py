"""Interventions: what they are, how the engine applies them, and how they attach to other tools."""
