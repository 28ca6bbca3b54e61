"""What is kept: the ledger, the row store and the host key."""
