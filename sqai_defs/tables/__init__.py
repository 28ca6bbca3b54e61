"""Rows on Arrow: format parsers, exact conversion, filters, identity and digests."""
