"""What a fit gives back: the model, its report, its plot and its file."""
