"""Linear estimation in a diagonalising basis, and iterative linear algebra."""
