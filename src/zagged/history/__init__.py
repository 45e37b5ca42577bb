"""Commits, branches and tags; diff, merge and clean-up."""
