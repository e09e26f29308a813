"""What a call asks for: the table of ops, and each family's arguments and geometry."""
