"""Where the parts meet: declarations, capture, integration and verification."""
