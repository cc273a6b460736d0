"""matplotlib figures. Each function draws on ``ax``, or on new axes, and returns the axes."""
