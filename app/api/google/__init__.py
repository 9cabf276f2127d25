"""Google's API conventions, shared by every API that follows them."""
