"""Every table, on one `MetaData`. A change here needs a migration; a test compares the two."""
