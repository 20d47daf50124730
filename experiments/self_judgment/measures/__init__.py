"""What is computed from the records and their activations."""
