"""The leaderboard: its tracks, entries, checks and pages."""
