"""What is kept on disk: versioned tensor files, shards, and the content-addressed store."""
