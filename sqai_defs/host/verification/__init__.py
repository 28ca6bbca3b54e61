"""`verify`: integrity, issuer trust and disclosure, of a project or of an exported bundle."""
