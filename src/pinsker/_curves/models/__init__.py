"""The candidate models of a curve, and the choice among them by penalised likelihood."""
