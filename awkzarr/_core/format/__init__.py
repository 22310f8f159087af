"""The stored documents as frozen data: the manifest, commits and part documents."""
