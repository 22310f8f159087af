"""The commit log, and the manifest that caches its result."""
