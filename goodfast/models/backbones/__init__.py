"""One file for each model. The file gives the model its name, and calls its class `BACKBONE`."""
