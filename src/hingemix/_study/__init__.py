"""The Pegasos study: choose λ on validation rows, train with it, and measure the result."""
