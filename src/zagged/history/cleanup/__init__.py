"""Checking, tidying and deleting what a repository stores."""
