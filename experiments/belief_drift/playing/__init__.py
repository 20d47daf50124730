"""The game: its candidates, its two players, and its turns."""
