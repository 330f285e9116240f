"""A posterior's answers in the user's units, with the user's labels."""
