"""Settings, the plan that they lead to, and the commands that carry it out."""
