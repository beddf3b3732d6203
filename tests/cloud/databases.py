"""Marks that run a test once for each place where its `cloud` can keep things."""

import pytest

both_databases = pytest.mark.parametrize("cloud", ["sqlite", "postgresql"], indirect=True)
both_stacks = pytest.mark.parametrize("cloud", ["sqlite", "postgresql and s3"], indirect=True)
