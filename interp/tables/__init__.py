"""The one table reader, for every command."""
