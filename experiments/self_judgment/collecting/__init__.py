"""The parts that need a model."""
