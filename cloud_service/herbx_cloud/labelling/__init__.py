"""What people say of specimens: the pool that keeps it, and the review that asks for it."""
