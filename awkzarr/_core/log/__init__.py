"""The commit log: reading and replaying it, adding a commit, and salvaging a damaged log."""
