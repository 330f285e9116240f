"""Users' frames and arrays: checked, turned into numbers, and given their labels back."""
