"""Ki-67 and other immunohistochemistry: which cells are positive, and the scores that follow."""
