"""Records, interfaces, the episode and the update step. Nothing here does I/O for a study."""
