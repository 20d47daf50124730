"""Questions, their graders, and answers that were judged elsewhere."""
