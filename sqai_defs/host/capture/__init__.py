"""Reading a partition's slots under one budget: planning, launching, dispatch, and what follows a failure."""
