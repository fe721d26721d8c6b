"""What central keeps, and how it is made durable."""
