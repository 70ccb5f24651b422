"""Single aten operators, and the suites that give them cases."""
