"""The three-way merge of trees, which also replays a transaction and reverts a commit."""
