"""Results for people to read: the terminal, and the leaderboard."""
