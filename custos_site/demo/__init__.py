"""What `custos demo` sets up and plays."""
