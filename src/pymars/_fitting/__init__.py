"""From rows and settings to a fitted model: the two passes, losses and variants."""
