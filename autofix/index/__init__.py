"""Facts about a project's syntax: scopes, definitions and uses, imports, and who imports what."""
