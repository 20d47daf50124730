"""What a model is asked to do, each task built on the engine."""
