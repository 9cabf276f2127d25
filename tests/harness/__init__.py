"""What the tests share: real servers, a real PostgreSQL, and a client that checks every reply."""
