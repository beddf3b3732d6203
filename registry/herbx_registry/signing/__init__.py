"""The keys, and what they sign: the TUF repository and the ledger."""
