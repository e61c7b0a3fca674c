"""The one training loop. A defense gives it a batch loss, and a recipe gives it the rest."""
