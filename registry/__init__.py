"""Which kernel serves which operation on which device."""
