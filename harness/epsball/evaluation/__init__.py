"""Runs attacks shard by shard, and checks everything that they say."""
